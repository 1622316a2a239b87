// Wrong handles, null pointers, structs of other sizes, and the caller's memory for the tables.
#include "pair.h"

static void wrong_handles_are_errors(void) {
  tw_endpoint destroyed, second;
  tw_pool pool;
  OK(tw_endpoint_new(NULL, &destroyed));
  OK(tw_endpoint_destroy(destroyed));
  OK(tw_endpoint_new(NULL, &second));
  OK(tw_pool_new(1, 1, 1, &pool));
  const tw_endpoint endpoints[] = {0, destroyed, pool, UINT64_MAX, second + 1};
  for (size_t at = 0; at < sizeof endpoints / sizeof *endpoints; ++at) {
    REFUSES(tw_poll(endpoints[at], NULL), TW_ERROR_HANDLE, "endpoint handle");
    GIVES(tw_endpoint_destroy(endpoints[at]), TW_ERROR_HANDLE);
  }

  // Both endpoints' first requests have the same place in their tables.
  tw_request first, foreign, collected, live;
  tw_claim claim;
  OK(tw_post_send(endpoint, TO(0), NULL, 0, &first));
  OK(tw_post_receive(second, &(tw_pattern){.flags = TW_ANY_SOURCE}, NULL, 0, &foreign));
  GIVES(tw_cancel(endpoint, foreign), TW_ERROR_HANDLE);
  collected = first;
  OK(tw_wait(endpoint, &first, TW_FOREVER, NULL));
  OK(tw_post_receive(endpoint, FROM(1), NULL, 0, &live));
  OK(tw_claim_message(endpoint, FROM(0), TW_FOREVER, &(tw_envelope){0}, &claim));
  tw_request requests[] = {0, collected, foreign, claim, UINT64_MAX};
  for (size_t at = 0; at < sizeof requests / sizeof *requests; ++at) {
    GIVES(tw_wait(endpoint, &requests[at], TW_FOREVER, NULL), TW_ERROR_HANDLE);
    GIVES(tw_wait_any(endpoint, &requests[at], 1, TW_FOREVER, &(size_t){0}), TW_ERROR_HANDLE);
    GIVES(tw_cancel(endpoint, requests[at]), TW_ERROR_HANDLE);
    GIVES(tw_detach(endpoint, requests[at]), TW_ERROR_HANDLE);
    GIVES(tw_enqueue(endpoint, requests[at], 0), TW_ERROR_HANDLE);
    GIVES(tw_add_peer(endpoint, requests[at], &(tw_peer){0}), TW_ERROR_HANDLE);
  }
  GIVES(tw_reject(endpoint, live), TW_ERROR_HANDLE);
  GIVES(tw_is_finished(endpoint, live), TW_AGAIN);
  OK(tw_reject(endpoint, claim));
  GIVES(tw_receive_claimed(endpoint, claim, NULL, 0, NULL), TW_ERROR_HANDLE);
  REFUSES(tw_send(endpoint, &(tw_outgoing){0}, NULL, 0, TW_FOREVER), TW_ERROR_HANDLE,
          "peer handle");
  GIVES(tw_post_send_buffer(endpoint, TO(0), pool, &first), TW_ERROR_HANDLE);

  void* data;
  OK(tw_mappable_allocate(0, &data));
  OK(tw_mappable_free(data));
  GIVES(tw_mappable_free(data), TW_ERROR_HANDLE);
  OK(tw_pool_release(pool));
  GIVES(tw_pool_release(pool), TW_ERROR_HANDLE);
  REFUSES(tw_listen(second, "shm:unused"), TW_ERROR_SETUP, "need a key");
  OK(tw_endpoint_destroy(second));
}

static void bad_arguments_are_named(void) {
  tw_request request;
  size_t before, after;
  OK(tw_list_pending(endpoint, NULL, 0, &before));
  REFUSES(tw_send(endpoint, NULL, "", 1, TW_FOREVER), TW_ERROR_ARGUMENT, "`to` is null");
  REFUSES(tw_post_send(endpoint, TO(0), NULL, 1, &request), TW_ERROR_ARGUMENT, "`data` is null");
  REFUSES(tw_post_receive(endpoint, FROM(0), NULL, 0, NULL), TW_ERROR_ARGUMENT,
          "`request` is null");
  GIVES(tw_post_send(endpoint, TO(0), "", SIZE_MAX, &request), TW_ERROR_ARGUMENT);
  GIVES(tw_wait(endpoint, NULL, TW_FOREVER, NULL), TW_ERROR_ARGUMENT);
  GIVES(tw_listen(endpoint, NULL), TW_ERROR_ARGUMENT);
  REFUSES(tw_peer_of_rank(endpoint, 1, &(tw_peer){0}), TW_ERROR_ARGUMENT, "no rank 1");
  GIVES(tw_buffer_new_tensor(99, 0, NULL, &(tw_buffer){0}), TW_ERROR_ARGUMENT);
  CHECK(tw_mappable_allocate(SIZE_MAX, &(void*){0}) < 0);
  tw_outgoing unknown = {.peer = other, .flags = 1u << 31};
  GIVES(tw_post_send(endpoint, &unknown, NULL, 0, &request), TW_ERROR_UNSUPPORTED);
  tw_link_table table = {.struct_size = sizeof table};
  REFUSES(tw_add_link(endpoint, &table, &(tw_link){0}), TW_ERROR_ARGUMENT, "`peek` is null");
  OK(tw_list_pending(endpoint, NULL, 0, &after));
  CHECK(before == after);
}

static void older_and_newer_structs_work(void) {
  size_t old_size = offsetof(tw_config, connect_timeout_ns);
  tw_config *old = malloc(old_size), used;
  tw_endpoint made;
  OK(tw_config_init(old, old_size));
  memcpy((char*)old + offsetof(tw_config, requests), &(uint32_t){1}, 4);
  OK(tw_endpoint_new(old, &made));
  free(old);
  OK(tw_endpoint_config(made, &used, sizeof used));
  CHECK(used.requests == 1 && used.connect_timeout_ns > 0);
  tw_pattern any = {.flags = TW_ANY_SOURCE};
  OK(tw_post_receive(made, &any, NULL, 0, &(tw_request){0}));
  REFUSES(tw_post_receive(made, &any, NULL, 0, &(tw_request){0}), TW_ERROR_FULL, "requests");
  OK(tw_endpoint_destroy(made));

  struct {
    tw_config known;
    uint64_t later;
  } newer = {.later = 1};
  OK(tw_config_init(&newer.known, sizeof newer));
  OK(tw_config_footprint(&newer.known, &(tw_footprint){0}, sizeof(tw_footprint)));
  newer.later = 1;
  GIVES(tw_endpoint_new(&newer.known, &made), TW_ERROR_UNSUPPORTED);
  REFUSES(tw_endpoint_new(&(tw_config){0}, &made), TW_ERROR_ARGUMENT, "struct_size");
}

static void tables_live_in_the_callers_memory(void) {
  tw_config config;
  tw_footprint needs;
  tw_endpoint made;
  OK(tw_config_init(&config, sizeof config));
  config.peers = 2;
  config.requests = config.descriptions = config.unexpected_messages = 16;
  config.unexpected_bytes = 1 << 16;
  OK(tw_config_footprint(&config, &needs, sizeof needs));
  char *block = malloc(needs.table_bytes + 1), *end = block + needs.table_bytes + 1;
  memset(block, 0xa5, needs.table_bytes + 1);
  config.table_memory = block + 1;
  config.table_memory_bytes = needs.table_bytes - 1;
  REFUSES(tw_endpoint_new(&config, &made), TW_ERROR_ARGUMENT, "the tables need");
  config.table_memory_bytes = needs.table_bytes;
  OK(tw_endpoint_new(&config, &made));

  char text[] = "stored in the block", *at = block;
  tw_peer me;
  OK(tw_peer_of_rank(made, 0, &me));
  OK(tw_send(made, &(tw_outgoing){.peer = me}, text, sizeof text, TW_FOREVER));
  while (at + sizeof text <= end && memcmp(at, text, sizeof text)) ++at;
  CHECK(at + sizeof text <= end);
  memset(text, 0, sizeof text);
  OK(tw_receive(made, &(tw_pattern){.source = me}, text, sizeof text, TW_FOREVER, NULL));
  CHECK(!strcmp(text, "stored in the block"));
  OK(tw_endpoint_destroy(made));
  free(block);
}

int main(void) {
  CHECK(!*tw_error_message());
  OK(tw_endpoint_join(NULL, &endpoint));
  OK(tw_peer_of_rank(endpoint, 0, &other));
  wrong_handles_are_errors();
  bad_arguments_are_named();
  older_and_newer_structs_work();
  tables_live_in_the_callers_memory();
  return leave();
}
