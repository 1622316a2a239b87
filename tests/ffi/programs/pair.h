// One rank of a job of two, in C.
#ifndef PAIR_H
#define PAIR_H

#include "check.h"

#define TO(number) (&(tw_outgoing){.peer = other, .tag = (number)})
#define FROM(number) (&(tw_pattern){.source = other, .tag = (number)})

static tw_endpoint endpoint;
static tw_peer other;
static bool is_sender;

static inline void join(void) {
  uint32_t rank, size;
  OK(tw_endpoint_join(NULL, &endpoint));
  OK(tw_rank(endpoint, &rank));
  OK(tw_size(endpoint, &size));
  OK(tw_peer_of_rank(endpoint, 1 - rank, &other));
  CHECK(size == 2 && tw_peer_slot(other) == 1 - rank);
  is_sender = rank == 0;
}

static inline void barrier(void) {
  OK(tw_send(endpoint, TO(UINT64_MAX), NULL, 0, TW_FOREVER));
  OK(tw_receive(endpoint, FROM(UINT64_MAX), NULL, 0, TW_FOREVER, NULL));
}

// Sends or receives a buffer, whichever this rank does.
static inline tw_status transfer(tw_buffer buffer) {
  tw_request request;
  tw_status status;
  OK(is_sender ? tw_post_send_buffer(endpoint, TO(0), buffer, &request)
               : tw_post_receive_buffer(endpoint, FROM(0), buffer, &request));
  OK(tw_wait(endpoint, &request, TW_FOREVER, &status));
  return status;
}

static inline int leave(void) {
  OK(tw_endpoint_close(endpoint, TW_FOREVER));
  OK(tw_endpoint_destroy(endpoint));
  return 0;
}

#endif
