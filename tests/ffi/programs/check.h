// Assertions, and what the programs share.
#ifndef CHECK_H
#define CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensorway.h>

#define CHECK(condition) check_at((condition), #condition, __FILE__, __LINE__)
#define GIVES(call, result) CHECK((call) == (result))
#define OK(call) GIVES(call, TW_OK)
#define REFUSES(call, result, words) CHECK((call) == (result) && strstr(tw_error_message(), words))

// Past the size at which messages wait for their receives.
enum { LARGE = 1 << 20 };

static inline void check_at(bool holds, const char* condition, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: %s\n  last error: %s\n", file, line, condition, tw_error_message());
  abort();
}

static inline tw_deadline soon(void) { return tw_now() + 2000000; }

static inline void fill(void* data, size_t bytes, size_t seed) {
  for (size_t at = 0; at < bytes; ++at) ((uint8_t*)data)[at] = (uint8_t)((at + seed) % 251);
}

static inline bool is_filled(const void* data, size_t bytes, size_t seed) {
  for (size_t at = 0; at < bytes; ++at) {
    if (((const uint8_t*)data)[at] != (at + seed) % 251) return false;
  }
  return true;
}

#ifdef __cplusplus
#include <tensorway.hpp>

template <class Body>
bool throws(tw_result result, const char* words, Body body) {
  try {
    body();
  } catch (const tensorway::Error& error) {
    return error.result() == result && *error.what() && strstr(error.what(), words);
  }
  return false;
}
#endif

#endif
