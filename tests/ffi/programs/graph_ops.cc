// Every op and a compiled graph in C++: on the host, or on wgpu if ON_WGPU is set.
#include <cmath>
#include <tensorway_graph.hpp>

#include "check.h"

using namespace tensorway;

static Flow flow;
static uint32_t place;

static Tensor floats(std::initializer_list<uint64_t> shape, const std::vector<float>& elements) {
  return to(flow.tensor(shape, elements), place);
}

static bool is(Tensor tensor, const std::vector<double>& expected) {
  Tensor host = cast(to(std::move(tensor), 0), TW_DTYPE_F32);
  auto got = host.elements<float>();
  return std::equal(got.begin(), got.end(), expected.begin(), expected.end(),
                    [](float x, double y) { return std::abs(x - y) < 1e-4; });
}

static void each_function_is_the_one_that_it_names() {
  Tensor x = floats({}, {0.5}), y = floats({2}, {-2, 3});
  CHECK(is(-y, {2, -3}) && is(abs(y), {2, 3}) && is(relu(y), {0, 3}) && is(recip(x), {2}));
  CHECK(is(sqrt(x), {0.70711}) && is(rsqrt(x), {1.41421}) && is(floor(x), {0}));
  CHECK(is(exp(x), {1.64872}) && is(log(x), {-0.69315}) && is(erf(x), {0.5205}));
  CHECK(is(sin(x), {0.47943}) && is(cos(x), {0.87758}) && is(tanh(x), {0.46212}));
  CHECK(is(sigmoid(x), {0.62246}) && is(silu(x), {0.31123}));
  CHECK(is(gelu(y), {-0.0455, 2.99595}) && is(gelu_tanh(y), {-0.0454, 2.99636}));
  CHECK(is(y + x, {-1.5, 3.5}) && is(1 - y, {3, -2}) && is(y * y / 2, {2, 4.5}));
  CHECK(is(minimum(y, x), {-2, 0.5}) && is(maximum(y, 0), {0, 3}) && is(pow(2, y), {0.25, 8}));
  CHECK(is(less(y, x), {1, 0}) && is(equal(y, 3), {0, 1}) &&
        is(cast(y, TW_DTYPE_I32) / 2, {-1, 1}));
}

static void kernels_and_views_get_their_arguments() {
  Tensor x = floats({2, 2}, {1, 3, 7, 5}), w = floats({2}, {1, 2});
  CHECK(is(matmul(x, transpose(x)), {10, 22, 22, 74}) && is(linear(x, x, w), {23, 20, 43, 48}));
  CHECK(is(softmax(x, 0), {0.5, 0.5, 0.5, 0.5}) && is(causal_softmax(x, 0), {1, 0, 0.5, 0.5}));
  CHECK(is(layer_norm(x, w, w * 10, 0), {9, 22, 11, 18}) && is(rms_norm(w, w, 1.5), {0.5, 2}));
  Tensor row = floats({1, 4}, {1, 0, 0, 0});
  CHECK(is(rope(row, 100, 1), {0.5403, 0, 0.84147, 0}));
  CHECK(is(rope_interleaved(row, 100, 1), {0.5403, 0.84147, 0, 0}));
  CHECK(is(sum(x, 0), {8, 8}) && is(mean(x, 1), {2, 6}) && is(max(x, 1), {3, 7}));
  CHECK(is(argmax(x, 1), {1, 0}) && is(gather(w, 0, argmax(x, 1)), {2, 1}));
  CHECK(is(concat(0, {w, reshape(x, {4})}), {1, 2, 1, 3, 7, 5}));
  CHECK(is(write(x, 1, 0, slice(x, 1, 1, 1)), {3, 3, 5, 5}));
  CHECK(is(permute(broadcast(w, {3, 2}), {1, 0}), {1, 1, 1, 2, 2, 2}));
  CHECK(throws(TW_ERROR_ARGUMENT, "add of f32[1, 4]", [&] { row + x; }));
  CHECK(throws(TW_ERROR_ARGUMENT, "9", [&] { reshape(w, {1, 1, 1, 1, 1, 1, 1, 1, 2}); }));
  CHECK(throws(TW_ERROR_FAILED, "index 7",
               [&] { gather(w, 0, cast(max(x, 1) + 4, TW_DTYPE_U32)).wait(); }));
}

static void a_tensor_that_is_moved_in_is_overwritten() {
  Tensor x = flow.tensor({2}, std::array{1.0f, 2.0f});
  const float* before = x.elements<float>().data();
  Tensor kept = x * 2, moved = relu(std::move(x) - 1);
  CHECK(draw(moved).find("relu") != std::string::npos);
  resolve({kept, moved});
  CHECK(moved.elements<float>().data() == before && is(moved, {0, 1}) && is(kept, {2, 4}));
}

// It gives twice the sum of all its cache, plus one.
static Graph accumulator(uint32_t flags) {
  Size position = parameter(0, 8), length = parameter(1, 2);
  Tensor x = input(flow, {TW_DTYPE_F32, {length}, place});
  Tensor cache = full(flow, {TW_DTYPE_F32, {8}, place}, 0), written = write(cache, 0, position, x);
  Tensor total = named(sum(slice(written, 0, 0, position + length), 0), "total") * 2 + 1;
  return Graph::compile({x}, {total, slice(x, 0, length - 1, 1)}, {{cache, written}}, flags);
}

static void a_graph_keeps_its_cache_between_runs() {
  Graph graph = accumulator(0);
  CHECK(graph.plan().steps == 3 && accumulator(TW_NO_FUSION).plan().steps == 5);
  auto [total, last] = graph.run<2>({0, 2}, floats({2}, {1, 2}));
  CHECK(is(total, {7}) && is(last, {2}));

  Tensor x = floats({1}, {4});
  auto debugged = graph.debug({2, 1}, {x}), timed = graph.profile({2, 1}, {x});
  CHECK(debugged[1].name == "total" && is(debugged[1].result, {7}));
  CHECK(timed[1].ops == "sum mul add" && !timed[1].result && timed[1].time.count() > 0);
  CHECK(graph.draw().find("total") != std::string::npos && graph.draw() != graph.draw_plan());
  CHECK(throws(TW_ERROR_ARGUMENT, "must be f32[2]", [&] { graph.run<2>({2, 2}, x); }));
  CHECK(is(graph.run({2, 1}, {x})[0], {15}) && is(graph.state(0), {1, 2, 4, 0, 0, 0, 0, 0}));

  auto [never, promise] = flow.placeholder();
  graph.run<2>({3, 1}, never);
  promise.fail("no token", 5);
  CHECK(throws(TW_ERROR_FAILED, "no token", [&] { graph.run<2>({4, 1}, x)[0].wait(); }));
  graph.restart({full(flow, {TW_DTYPE_F32, {8}, place}, 1)});
  CHECK(is(graph.run<2>({4, 1}, x)[0], {17}));
}

static void ops_in_wgsl_run_or_say_why_not() {
  Tensor x = floats({1, 3}, {1, 2, 3});
  auto reverse = "fn element(i: u32) -> f32 { return input0(2u - i); }";
  auto number = "fn row(row: u32, lane: u32) { store(lane, f32(lane)); }";
  CHECK(is(wgsl("reverse", reverse, {x}, shape_of(x)) * 2, {6, 4, 2}));
  CHECK(is(wgsl("number", number, {x}, shape_of(x), 3), {0, 1, 2}));
  CHECK(throws(TW_ERROR_FAILED, "`broken`",
               [&] { wgsl("broken", "nope", {x}, shape_of(x)).wait(); }));
}

int main() {
  flow = Flow::on(Endpoint::create());
  if (getenv("ON_WGPU")) {
    if (tw_flow_add_wgpu(flow.handle(), &place) == TW_ERROR_UNSUPPORTED) {
      return printf("no adapter: %s", tw_error_message()), 0;
    }
    CHECK(place > 0 && add_wgpu(flow) == place);
    ops_in_wgsl_run_or_say_why_not();
  }
  each_function_is_the_one_that_it_names();
  kernels_and_views_get_their_arguments();
  a_tensor_that_is_moved_in_is_overwritten();
  a_graph_keeps_its_cache_between_runs();
  flow.close();
}
