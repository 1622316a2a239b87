// Graphs in C. Rank 1 is a stage with a KV cache, between rank 0's sends and its receives.
#include "pair.h"

#define FIXED(number) ((tw_extent){.constant = (number)})

enum { CONTEXT = 4 };

static tw_flow flow;

static tw_tensor rows_of_two(uint64_t rows, const float* elements) {
  tw_tensor made;
  OK(tw_tensor_copy(flow, &(tw_meta){TW_DTYPE_F32, 2, {rows, 2}, 0}, elements, &made));
  return made;
}

static tw_tensor again(tw_tensor tensor) {
  OK(tw_tensor_retain(flow, tensor, &tensor));
  return tensor;
}

// It releases the tensor.
static bool holds(tw_tensor tensor, const float* elements, size_t count) {
  tw_span span;
  OK(tw_tensor_read(flow, tensor, TW_DTYPE_F32, &span));
  bool is_same = span.bytes == count * sizeof(float) && !memcmp(span.data, elements, span.bytes);
  OK(tw_tensor_release(flow, tensor));
  return is_same;
}

static void ops_take_their_inputs_over_unless_they_are_refused(void) {
  tw_tensor x = rows_of_two(1, (float[]){-3, 4}), y, failed;
  REFUSES(tw_matmul(flow, x, x, &y), TW_ERROR_ARGUMENT, "the inner dimensions differ");
  REFUSES(tw_unary(flow, 99, x, &y), TW_ERROR_ARGUMENT, "99 is not a tw_unary_function");
  REFUSES(tw_slice(flow, x, 1, FIXED(-1), FIXED(1), &y), TW_ERROR_ARGUMENT, "-1..0 is not within");
  REFUSES(tw_reshape(flow, x, NULL, 1, &y), TW_ERROR_ARGUMENT, "`sizes` is null");
  GIVES(tw_transpose(flow, x, NULL), TW_ERROR_ARGUMENT);
  GIVES(tw_binary(flow, TW_BINARY_ADD, x, 0, &y), TW_ERROR_HANDLE);
  GIVES(tw_full(flow, &(tw_shape){.dtype = TW_DTYPE_F32, .dimensions = 9}, 0, &y),
        TW_ERROR_ARGUMENT);
  GIVES(tw_resolve(flow, &x, 1, TW_EFFECT), TW_ERROR_UNSUPPORTED);

  OK(tw_binary(flow, TW_BINARY_MUL, x, x, &y));
  GIVES(tw_tensor_release(flow, x), TW_ERROR_HANDLE);
  OK(tw_reduce(flow, TW_REDUCE_SUM, y, 1, &y));
  OK(tw_unary(flow, TW_UNARY_SQRT, y, &y));
  GIVES(tw_tensor_test(flow, y), TW_AGAIN);
  OK(tw_resolve(flow, &y, 1, 0));
  OK(tw_tensor_wait(flow, y, TW_FOREVER));
  CHECK(holds(y, (float[]){5}, 1));

  tw_promise promise;
  OK(tw_placeholder(flow, &failed, &promise));
  OK(tw_promise_fail(flow, promise, 0, "no input"));
  REFUSES(tw_transpose(flow, failed, &y), TW_ERROR_FAILED, "no input");
}

// Each token gets the mean of the tokens so far, by attention whose scale is zero.
static tw_graph attention(void) {
  tw_extent position = {0, {1, 0}, CONTEXT}, length = {0, {0, 1}, 2}, end = {0, {1, 1}, CONTEXT};
  tw_tensor x, seen, y;
  tw_state cache;
  OK(tw_input(flow, &(tw_shape){TW_DTYPE_F32, 2, {length, FIXED(2)}, 0}, &x));
  OK(tw_full(flow, &(tw_shape){TW_DTYPE_F32, 2, {FIXED(CONTEXT), FIXED(2)}, 0}, 0, &cache.first));
  OK(tw_write(flow, again(cache.first), 0, position, again(x), &cache.next));
  OK(tw_slice(flow, again(cache.next), 0, FIXED(0), end, &seen));
  OK(tw_transpose(flow, again(seen), &y));
  OK(tw_matmul(flow, again(x), y, &y));
  OK(tw_softmax(flow, y, 0, true, &y));
  OK(tw_tensor_named(flow, y, "shares", &y));
  OK(tw_matmul(flow, y, seen, &y));

  tw_shape shape;
  OK(tw_tensor_shape(flow, y, &shape));
  CHECK(shape.sizes[0].factors[1] == 1 && shape.sizes[0].bound == 2 &&
        shape.sizes[1].constant == 2);
  tw_graph graph;
  tw_graph_config config = {.struct_size = sizeof config, .outputs = &y, .output_count = 1};
  REFUSES(tw_graph_compile(flow, &config, &graph), TW_ERROR_ARGUMENT, "has no value");
  config.inputs = &x, config.input_count = 1, config.states = &cache, config.state_count = 1;
  config.reserved = 1;
  GIVES(tw_graph_compile(flow, &config, &graph), TW_ERROR_UNSUPPORTED);
  config.reserved = 0;
  OK(tw_graph_compile(flow, &config, &graph));
  tw_tensor all[] = {x, y, cache.first, cache.next};
  for (size_t at = 0; at < 4; ++at) OK(tw_tensor_release(flow, all[at]));
  return graph;
}

static void check_shares(void* found, const tw_step* step) {
  if (strcmp(step->name, "shares")) return;
  CHECK(!strcmp(step->ops, "softmax") && step->meta.shape[1] == 2);
  *(bool*)found = holds(again(step->result), (float[]){1, 0, 0.5, 0.5}, 4);
}

static void a_graph_can_be_looked_into_and_a_refused_run_changes_nothing(tw_graph graph) {
  tw_tensor x = rows_of_two(2, (float[]){1, 2, 3, 4}), y;
  REFUSES(tw_graph_run(flow, graph, &x, 1, (uint32_t[]){3, 2}, 2, &y, 1), TW_ERROR_ARGUMENT,
          "is not within 0..4");
  REFUSES(tw_graph_run(flow, graph, &x, 1, (uint32_t[]){0, 2}, 2, NULL, 0), TW_ERROR_ARGUMENT,
          "has 1 outputs");
  GIVES(tw_graph_run(flow, x, &x, 1, (uint32_t[]){0, 2}, 2, &y, 1), TW_ERROR_HANDLE);
  bool found = false;
  OK(tw_graph_inspect(flow, graph, TW_DEBUG, &x, 1, (uint32_t[]){0, 2}, 2, check_shares, &found));
  CHECK(found && holds(x, (float[]){1, 2, 3, 4}, 4));

  tw_plan plan;
  const char* text;
  OK(tw_graph_plan(flow, graph, &plan, sizeof plan));
  CHECK(plan.steps == 4 && plan.live_bytes > 0 && plan.planned_bytes == plan.live_bytes);
  OK(tw_graph_draw(flow, graph, true, &text));
  CHECK(strstr(text, "shares") && strstr(text, "arena"));
}

static void be_the_stage(void) {
  tw_graph graph = attention();
  a_graph_can_be_looked_into_and_a_refused_run_changes_nothing(graph);
  uint32_t runs[][2] = {{0, 2}, {2, 0}, {2, 2}};
  tw_tensor x, y, sent, cache;
  for (size_t run = 0; run < 3; ++run) {
    OK(tw_flow_receive(flow, FROM(1), 0, NULL, &x));
    OK(tw_graph_run(flow, graph, &x, 1, runs[run], 2, &y, 1));
    OK(tw_binary_number(flow, TW_BINARY_MUL, y, 3, &y));
    OK(tw_unary(flow, TW_UNARY_FLOOR, y, &y));
    OK(tw_flow_send(flow, TO(2), y, &sent));
  }
  OK(tw_graph_state(flow, graph, 0, &cache));
  OK(tw_graph_release(flow, graph));
  GIVES(tw_graph_release(flow, graph), TW_ERROR_HANDLE);
  CHECK(holds(cache, (float[]){2, 4, 4, 0, 0.5, 0.5, 1.5, 3.5}, 8));
}

static void exchange(uint64_t rows, const float* tokens, const float* expected) {
  tw_tensor sent, answer;
  OK(tw_flow_send(flow, TO(1), rows_of_two(rows, tokens), &sent));
  OK(tw_flow_receive(flow, FROM(2), 0, NULL, &answer));
  CHECK(holds(answer, expected, 2 * rows));
}

int main(void) {
  join();
  OK(tw_flow_new(endpoint, NULL, &flow));
  if (is_sender) {
    ops_take_their_inputs_over_unless_they_are_refused();
    exchange(2, (float[]){2, 4, 4, 0}, (float[]){6, 12, 9, 6});
    exchange(0, NULL, (float[]){0});
    exchange(2, (float[]){0.5, 0.5, 1.5, 3.5}, (float[]){6, 4, 6, 6});
  } else {
    be_the_stage();
  }
  OK(tw_flow_close(flow));
  return 0;
}
