// Rank 1 is a stage: it scales what rank 0 sends, and sends it back. One batch is bad.
#include "check.h"

static int destroyed;

static int32_t scale_shapes(tw_attributes* attributes, tw_call* call) {
  (void)attributes;
  tw_meta meta;
  tw_span span;
  OK(tw_call_meta(call, 0, &meta));
  REFUSES(tw_call_input(call, 0, 0, &span), TW_ERROR_ARGUMENT, "only a kernel");
  if (meta.dimensions != 1) return tw_fail(3, "a batch has one dimension");
  return tw_call_describe(call, 0, &meta, false);
}

static int32_t scale(tw_attributes* attributes, tw_call* call) {
  tw_span span;
  tw_result result = tw_call_update(call, 0, 0, TW_DTYPE_U32, &span);
  if (result != TW_OK) return result;
  for (size_t at = 0; at < span.bytes / 4; ++at) ((uint32_t*)span.data)[at] *= attributes->words[0];
  return TW_OK;
}

static void destroy(tw_attributes* attributes) { destroyed += attributes->words[0] == 10; }

static tw_op register_scale(void) {
  tw_op op;
  tw_op_table table = {sizeof table, "scale", scale_shapes, NULL, destroy, 0};
  REFUSES(tw_op_register(&table, &op), TW_ERROR_ARGUMENT, "`run` is null");
  table.run = scale;
  OK(tw_op_register(&table, &op));
  return op;
}

static const tw_attributes tenfold = {{10}};
static const uint32_t numbers[] = {1, 2, 3, 4};
static const tw_meta batches[] = {{TW_DTYPE_U32, 1, {4}, 0},
                                  {TW_DTYPE_U32, 2, {2, 2}, 0},
                                  {TW_DTYPE_F32, 1, {4}, 0},
                                  {TW_DTYPE_U32, 1, {1}, 0}};

static void be_the_stage(tw_flow flow, tw_peer peer, tw_op op) {
  tw_pattern from = {.source = peer};
  tw_outgoing to = {.peer = peer};
  for (int batch = 0; batch < 4; ++batch) {
    tw_tensor input, output, sent;
    OK(tw_flow_receive(flow, &from, 0, NULL, &input));
    OK(tw_dispatch(flow, op, &tenfold, &input, 1, &output, 1));
    GIVES(tw_tensor_release(flow, input), TW_ERROR_HANDLE);
    OK(tw_flow_send(flow, &to, output, &sent));
    OK(tw_tensor_release(flow, sent));
  }
  OK(tw_flow_close(flow));
  CHECK(destroyed == 4);
}

static void feed(tw_flow flow, tw_peer peer) {
  tw_pattern from = {.source = peer};
  tw_outgoing to = {.peer = peer};
  tw_tensor results[4], input, sent;
  for (int batch = 0; batch < 4; ++batch) {
    OK(tw_flow_receive(flow, &from, 0, NULL, &results[batch]));
    OK(tw_tensor_copy(flow, &batches[batch], numbers, &input));
    OK(tw_flow_send(flow, &to, input, &sent));
  }
  tw_span span;
  tw_error error;
  tw_status status;
  OK(tw_tensor_read(flow, results[0], TW_DTYPE_U32, &span));
  CHECK(span.bytes == 16 && ((uint32_t*)span.data)[3] == 40);
  REFUSES(tw_tensor_wait(flow, results[1], TW_FOREVER), TW_ERROR_FAILED,
          "reported: op `scale`: a batch has one dimension");
  OK(tw_last_error(&error, sizeof error));
  CHECK(error.failure == 3);
  REFUSES(tw_tensor_wait(flow, results[2], TW_FOREVER), TW_ERROR_FAILED, "f32[4] was used as u32");
  OK(tw_tensor_read(flow, results[3], TW_DTYPE_NONE, &span));
  OK(tw_tensor_status(flow, results[3], &status));
  CHECK(span.bytes == 4 && status.peer == peer);
  OK(tw_flow_close(flow));
}

static void refusals_change_nothing(tw_op op) {
  tw_flow flow, other;
  tw_flow_config config;
  OK(tw_flow_config_init(&config, sizeof config));
  config.ops = config.reserved = 1;
  GIVES(tw_flow_new(0, &config, &flow), TW_ERROR_UNSUPPORTED);
  config.reserved = 0;
  OK(tw_flow_new(0, &config, &flow));
  OK(tw_flow_new(0, NULL, &other));
  tw_tensor inputs[3], first, second, value;
  tw_promise promise;
  OK(tw_placeholder(flow, &inputs[0], &promise));
  inputs[1] = inputs[2] = inputs[0];
  for (size_t count = 2; count <= 3; ++count) {
    GIVES(tw_dispatch(flow, op, &tenfold, inputs, count, &first, 1), TW_ERROR_HANDLE);
  }
  GIVES(tw_dispatch(other, op, &tenfold, inputs, 1, &first, 1), TW_ERROR_HANDLE);
  GIVES(tw_dispatch(flow, flow, &tenfold, inputs, 1, &first, 1), TW_ERROR_HANDLE);
  GIVES(tw_tensor_release(flow, promise), TW_ERROR_HANDLE);
  OK(tw_dispatch(flow, op, &tenfold, inputs, 1, &first, 1));
  REFUSES(tw_dispatch(flow, op, &tenfold, &first, 1, &second, 1), TW_ERROR_FULL, "Capacity::ops");
  GIVES(tw_tensor_test(flow, first), TW_AGAIN);
  const char* pending;
  OK(tw_flow_describe_pending(flow, &pending));
  CHECK(strstr(pending, "op `scale` waits for the shape") && destroyed == 0);

  tw_meta meta;
  OK(tw_promise_describe(flow, promise, &batches[0]));
  OK(tw_tensor_meta(flow, first, TW_FOREVER, &meta));
  CHECK(meta.shape[0] == 4);
  tw_buffer buffer;
  uint32_t own[] = {1, 2, 3, 4};
  tw_memory memory = {own, sizeof own, 4, 0, NULL};
  OK(tw_buffer_runs(&memory, (tw_run[]){{2, 2}, {0, 2}}, 2, &buffer));
  REFUSES(tw_tensor_wrap(flow, &batches[0], buffer, &value), TW_ERROR_ARGUMENT, "contiguous");
  OK(tw_buffer_release(buffer));
  OK(tw_buffer_whole(&memory, &buffer));
  OK(tw_tensor_wrap(flow, &batches[0], buffer, &value));
  OK(tw_buffer_release(buffer));
  OK(tw_promise_fulfil(flow, promise, value));
  OK(tw_tensor_wait(flow, first, TW_FOREVER));
  CHECK(own[0] == 1 && destroyed == 1);
  OK(tw_flow_destroy(flow));
  OK(tw_flow_destroy(other));
  GIVES(tw_tensor_test(flow, first), TW_ERROR_HANDLE);
  destroyed = 0;
}

int main(void) {
  tw_op op = register_scale();
  refusals_change_nothing(op);

  tw_endpoint endpoint;
  tw_flow flow;
  tw_peer peer;
  uint32_t rank;
  OK(tw_endpoint_join(NULL, &endpoint));
  OK(tw_rank(endpoint, &rank));
  OK(tw_peer_of_rank(endpoint, 1 - rank, &peer));
  OK(tw_flow_new(endpoint, NULL, &flow));
  GIVES(tw_poll(endpoint, NULL), TW_ERROR_HANDLE);
  if (rank == 0) {
    feed(flow, peer);
  } else {
    be_the_stage(flow, peer, op);
  }
  return 0;
}
