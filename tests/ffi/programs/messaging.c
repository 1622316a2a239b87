// Matching, requests, the queue, claims and the event loop, between two processes.
#include <poll.h>

#include "pair.h"

static void wildcards_stay_in_their_context(void) {
  char text[8];
  tw_status status;
  if (is_sender) {
    OK(tw_send(endpoint, &(tw_outgoing){.peer = other, .tag = 5, .context = 9}, "nine", 5,
               TW_FOREVER));
    OK(tw_try_send(endpoint, TO(6), "zero", 5));
    return;
  }
  tw_pattern any = {.flags = TW_ANY_SOURCE | TW_ANY_TAG};
  OK(tw_receive(endpoint, &any, text, sizeof text, TW_FOREVER, &status));
  CHECK(!strcmp(text, "zero") && status.peer == other && status.tag == 6 && status.length == 5);
  any.context = 9;
  OK(tw_receive(endpoint, &any, text, sizeof text, TW_FOREVER, &status));
  CHECK(!strcmp(text, "nine") && status.context == 9 && status.method == TW_METHOD_EAGER);
}

static void failures_have_their_particulars(void) {
  tw_outgoing failed = {.peer = other, .tag = 1, .flags = TW_FAILED, .failure = 42};
  if (is_sender) {
    OK(tw_send(endpoint, &failed, NULL, 0, TW_FOREVER));
    OK(tw_send(endpoint, &failed, NULL, 0, TW_FOREVER));
    OK(tw_send(endpoint, TO(2), "too long", 8, TW_FOREVER));
    return;
  }
  tw_error error;
  tw_request request;
  tw_status status;
  char text[3];
  GIVES(tw_receive(endpoint, FROM(1), NULL, 0, TW_FOREVER, NULL), TW_ERROR_FAILED);
  OK(tw_last_error(&error, sizeof error));
  CHECK(error.result == TW_ERROR_FAILED && error.failure == 42);
  OK(tw_post_receive(endpoint, FROM(1), NULL, 0, &request));
  GIVES(tw_wait(endpoint, &request, TW_FOREVER, &status), TW_ERROR_FAILED);
  CHECK(!request && status.flags == TW_FAILED && status.failure == 42);
  REFUSES(tw_receive(endpoint, FROM(2), text, 3, TW_FOREVER, NULL), TW_ERROR_TRUNCATED, "8 bytes");
  OK(tw_last_error(&error, sizeof error));
  CHECK(error.length == 8 && !memcmp(text, "too", 3));
}

static void a_deadline_ends_a_wait_but_not_a_synchronous_send(void) {
  tw_outgoing to = {.peer = other, .tag = 3, .flags = TW_SYNCHRONOUS};
  char text[2];
  if (!is_sender) {
    tw_deadline deadline = soon();
    GIVES(tw_receive(endpoint, FROM(4), text, 2, deadline, NULL), TW_ERROR_TIMED_OUT);
    CHECK(tw_now() >= deadline);
    barrier();
    OK(tw_receive(endpoint, FROM(3), text, 2, TW_FOREVER, NULL));
    return;
  }
  tw_request request;
  tw_pending pending;
  size_t count;
  const char* words;
  GIVES(tw_try_send(endpoint, &to, "x", 2), TW_AGAIN);
  OK(tw_post_send(endpoint, &to, "x", 2, &request));
  GIVES(tw_wait(endpoint, &request, soon(), NULL), TW_ERROR_TIMED_OUT);
  GIVES(tw_test(endpoint, &request, NULL), TW_AGAIN);
  OK(tw_list_pending(endpoint, &pending, 1, &count));
  CHECK(count == 1 && pending.handle == request && pending.pattern.source == other);
  CHECK(pending.kind == TW_KIND_SEND && pending.waits_for == TW_WAITS_FOR_RECEIVE);
  OK(tw_describe_pending(endpoint, &words));
  CHECK(strstr(words, "the peer to post a receive"));
  barrier();
  OK(tw_wait(endpoint, &request, TW_FOREVER, NULL));
}

static void requests_are_collected_cancelled_or_detached(void) {
  static uint8_t data[LARGE];
  tw_request requests[2];
  tw_status status;
  size_t index;
  if (is_sender) {
    fill(data, LARGE, 1);
    OK(tw_post_send(endpoint, TO(11), data, LARGE, &requests[0]));
    OK(tw_detach(endpoint, requests[0]));
    return;
  }
  OK(tw_post_receive(endpoint, FROM(10), NULL, 0, &requests[0]));
  OK(tw_post_receive(endpoint, FROM(11), data, LARGE, &requests[1]));
  OK(tw_wait_any(endpoint, requests, 2, TW_FOREVER, &index));
  CHECK(index == 1 && is_filled(data, LARGE, 1));
  OK(tw_is_finished(endpoint, requests[1]));
  OK(tw_take(endpoint, &requests[1], &status));
  CHECK(!requests[1] && status.length == LARGE);
  GIVES(tw_is_finished(endpoint, requests[0]), TW_AGAIN);
  GIVES(tw_take(endpoint, &requests[0], NULL), TW_AGAIN);
  OK(tw_cancel(endpoint, requests[0]));
  GIVES(tw_wait(endpoint, &requests[0], TW_FOREVER, &status), TW_ERROR_CANCELLED);
  CHECK(!requests[0] && !status.peer);
}

static void an_event_loop_sleeps_until_a_completion(void) {
  uint64_t values[2] = {0, 0};
  tw_request requests[2];
  tw_completion done;
  if (is_sender) {
    barrier();
    poll(NULL, 0, 50);
    for (uint64_t tag = 2; tag-- > 0;)
      OK(tw_send(endpoint, TO(tag), &(uint64_t){70 + tag}, 8, TW_FOREVER));
    return;
  }
  for (uint64_t tag = 0; tag < 2; ++tag) {
    OK(tw_post_receive(endpoint, FROM(tag), &values[tag], 8, &requests[tag]));
    OK(tw_enqueue(endpoint, requests[tag], 100 + tag));
  }
  GIVES(tw_wait_completion(endpoint, soon(), &done), TW_ERROR_TIMED_OUT);
  CHECK(!done.request);
  barrier();
  struct pollfd waited = {.events = POLLIN};
  int turns = 0, timeout_ms;
  OK(tw_descriptor(endpoint, &waited.fd));
  while (tw_next_completion(endpoint, &done) == TW_AGAIN) {
    OK(tw_prepare_sleep(endpoint, &timeout_ms));
    poll(&waited, 1, timeout_ms);
    OK(tw_poll(endpoint, NULL));
    ++turns;
  }
  CHECK(turns < 30 && done.request == requests[1] && done.token == 101 && values[1] == 71);
  OK(tw_wait_completion(endpoint, TW_FOREVER, &done));
  CHECK(done.token == 100 && done.status.tag == 0 && values[0] == 70);
}

static void claims_learn_the_shape_and_then_decide(void) {
  static float data[512][512];
  tw_description description = {TW_DTYPE_F32, 2, (uint64_t[]){512, 512}, "weights", 7};
  tw_outgoing to = {.peer = other, .tag = 20, .description = &description};
  if (is_sender) {
    fill(data, sizeof data, 2);
    REFUSES(tw_send(endpoint, &to, data, 4, TW_FOREVER), TW_ERROR_ARGUMENT, "dtype and shape");
    OK(tw_send(endpoint, &to, data, sizeof data, TW_FOREVER));
    GIVES(tw_send(endpoint, &to, data, sizeof data, TW_FOREVER), TW_ERROR_REJECTED);
    OK(tw_send(endpoint, TO(20), "last", 5, TW_FOREVER));
    return;
  }
  tw_envelope seen;
  tw_claim claim;
  tw_request request;
  GIVES(tw_try_probe(endpoint, FROM(21), &seen), TW_AGAIN);
  GIVES(tw_claim_message(endpoint, FROM(21), soon(), &seen, &claim), TW_ERROR_TIMED_OUT);
  OK(tw_probe(endpoint, FROM(20), TW_FOREVER, &seen));
  CHECK(seen.dtype == TW_DTYPE_F32 && seen.dimensions == 2 && seen.shape[1] == 512);
  OK(tw_try_probe(endpoint, FROM(20), &seen));
  CHECK(seen.header_bytes == 7 && !strcmp(seen.header, "weights"));
  OK(tw_claim_message(endpoint, FROM(20), TW_FOREVER, &seen, &claim));
  OK(tw_post_receive_claimed(endpoint, claim, data, seen.status.length, &request));
  GIVES(tw_reject(endpoint, claim), TW_ERROR_HANDLE);
  OK(tw_wait(endpoint, &request, TW_FOREVER, NULL));
  CHECK(is_filled(data, sizeof data, 2));
  OK(tw_claim_message(endpoint, FROM(20), TW_FOREVER, &seen, &claim));
  OK(tw_reject(endpoint, claim));
  OK(tw_claim_message(endpoint, FROM(20), TW_FOREVER, &seen, &claim));
  OK(tw_receive_claimed(endpoint, claim, data, 5, NULL));
  CHECK(seen.dtype == TW_DTYPE_NONE && !seen.header[0] && !memcmp(data, "last", 5));
}

static void reports_describe_the_traffic(void) {
  tw_counters counters;
  tw_paths paths;
  OK(tw_read_counters(endpoint, &counters, sizeof counters));
  CHECK((is_sender ? counters.bytes_sent : counters.bytes_received) > 2 * LARGE);
  OK(tw_read_paths(endpoint, other, &paths, sizeof paths));
  CHECK(!strcmp(paths.link, "shm") && strstr(paths.text, "mappable to mappable"));
  CHECK(paths.large[1][1] == TW_METHOD_SHARED && paths.large[1][0] == TW_METHOD_READ);
}

int main(void) {
  void (*const steps[])(void) = {
      wildcards_stay_in_their_context,
      failures_have_their_particulars,
      a_deadline_ends_a_wait_but_not_a_synchronous_send,
      requests_are_collected_cancelled_or_detached,
      an_event_loop_sleeps_until_a_completion,
      claims_learn_the_shape_and_then_decide,
      reports_describe_the_traffic,
  };
  join();
  for (size_t step = 0; step < sizeof steps / sizeof *steps; ++step) {
    steps[step]();
    barrier();
  }
  return leave();
}
