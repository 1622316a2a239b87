// Ops as classes and as lambdas, in one process.
#include <tensorway_flow.hpp>
#include <thread>

#include "check.h"

using namespace tensorway;
using namespace std::chrono_literals;

struct Add {
  static constexpr const char* name = "add";
  static constexpr bool same_shape = true;
  float amount;

  void operator()(Call call) const {
    for (float& element : call.update<float>(0, 0)) element += amount;
  }
};

// Gives the sum of its inputs, and how many they are.
struct Total {
  void shapes(Call call) const {
    call.describe(0, Meta(TW_DTYPE_F32, {}), true);
    call.describe(1, Meta(TW_DTYPE_U64, {}));
  }
  void operator()(Call call) const {
    float& sum = call.result<float>(0)[0] = 0;
    for (size_t at = 0; at < call.inputs(); ++at) sum += call.input<float>(at)[0];
    call.result<size_t>(1)[0] = call.inputs();
  }
};

static bool fails(const Tensor& tensor, const char* words, uint32_t code = 0) {
  try {
    tensor.wait();
  } catch (const Error& error) {
    return strstr(error.what(), words) && error.details().failure == code;
  }
  return false;
}

static void ops_run_in_place_unless_a_copy_is_kept(const Flow& flow) {
  auto [x, promise] = flow.placeholder();
  Tensor y = flow.apply(Add{1}, x);
  auto [sum, count] = flow.dispatch<2>({}, Total{}, x, y, flow.scalar(10.0f));
  CHECK(sum.is_pending());
  promise.fulfil(flow.scalar(1.0f));
  CHECK(sum.item<float>() == 13 && count.item<size_t>() == 3 && x.item<float>() == 1);
  const float* before = y.elements<float>().data();
  y = flow.apply(Add{1}, std::move(y));
  CHECK(y.elements<float>().data() == before && *before == 3);
  std::vector<Tensor> many(9, y);
  CHECK(flow.dispatch({}, Total{}, many, 2)[0].item<float>() == 27 && many.empty());
}

static void exceptions_fail_results_and_every_op_is_destroyed(const Flow& flow) {
  auto token = std::make_shared<int>();
  {
    auto thrower = [token](Call) { throw Failure("no good", 4); };
    auto [never, promise] = flow.placeholder();
    Tensor cancelled = flow.apply(thrower, never), dropped = flow.apply(thrower, never);
    CHECK(fails(flow.apply(Add{1}, flow.apply(thrower)), "op `kernel`: no good", 4));
    CHECK(fails(flow.apply(Add{1}, flow.scalar(1)), "op `add`: a tensor of i32[] was used as f32"));
    cancelled.cancel();
    promise = Promise();
    CHECK(fails(cancelled, "cancelled") && fails(dropped, "the promise was dropped"));
  }
  CHECK(token.use_count() == 1);
  auto closer = [&](Call call) {
    GIVES(tw_flow_close(flow.handle()), TW_ERROR_BUSY);
    GIVES(tw_flow_destroy(flow.handle()), TW_ERROR_BUSY);
    call.fail(0, std::to_string(flow.apply(Add{1}, flow.scalar(1.0f)).item<float>()));
  };
  CHECK(fails(flow.apply(closer), "2.0"));
}

static void effects_keep_their_order_behind_kernels_that_finish_later(const Flow& flow) {
  std::thread worker;
  std::string log;
  Tensor chain = flow.chain();
  auto on_thread = [&](Call call) {
    call.describe(0, call.meta(0));
    auto from = call.input<float>(0);
    auto to = call.result<float>(0);
    worker = std::thread([&log, from, to, remote = call.later(0)]() mutable {
      std::this_thread::sleep_for(20ms);
      to[0] = 2 * from[0], log += "thread ";
      remote.finish();
    });
  };
  auto polled = [&](Call call) {
    call.finish_when([&, asked = 0]() mutable { return ++asked == 5 && (log += "polled ", true); });
  };
  auto [doubled] = flow.dispatch<1>(Order::effect(chain), on_thread, flow.scalar(4.0f));
  flow.dispatch<1>(Order::effect(chain), polled);
  flow.dispatch<0>(Order::after(chain), [&](Call) { log += "last"; });
  flow.wait_all(30s);
  worker.join();
  CHECK(log == "thread polled last" && doubled.item<float>() == 8);
}

static void a_failure_keeps_its_code_whatever_its_words(const Flow& flow) {
  CHECK(fails(flow.apply([](Call) { throw Failure("no caf\xe9", 6); }), "no caf", 6));
  std::string words;
  while (words.size() < 600) words += "\xc3\xa9";
  GIVES(tw_fail(7, words.c_str()), TW_ERROR_FAILED);
  CHECK(tw_error_message() == words.substr(0, 510));
}

static void a_lent_endpoint_stays_the_flows(const Flow& flow) {
  tw_paths paths = flow.with_endpoint([&](Endpoint& endpoint) {
    tw_flow second;
    REFUSES(tw_flow_new(endpoint.handle(), nullptr, &second), TW_ERROR_BUSY, "only lent");
    GIVES(tw_endpoint_destroy(endpoint.handle()), TW_ERROR_BUSY);
    CHECK(throws(TW_ERROR_BUSY, "inside this callback", [&] { flow.poll(); }));
    GIVES(tw_flow_close(flow.handle()), TW_ERROR_BUSY);
    return endpoint.paths(endpoint.me());
  });
  CHECK(!strcmp(paths.link, "self") && strlen(paths.text) > 0);
}

int main() {
  Flow flow = Flow::on(Endpoint::create());
  ops_run_in_place_unless_a_copy_is_kept(flow);
  exceptions_fail_results_and_every_op_is_destroyed(flow);
  effects_keep_their_order_behind_kernels_that_finish_later(flow);
  a_failure_keeps_its_code_whatever_its_words(flow);
  a_lent_endpoint_stays_the_flows(flow);

  Peer me = flow.with_endpoint([](Endpoint& endpoint) {
    endpoint.send({endpoint.me(), 1}, std::array{1.0f, 2.0f});
    return endpoint.me();
  });
  flow.send({me, 2}, flow.apply(Add{1}, flow.receive({me, 1}, Meta(TW_DTYPE_F32, {2}))));
  Tensor back = flow.receive({any, 2});
  CHECK(back.elements<float>()[1] == 3 && back.meta().shape[0] == 2 && back.status()->tag == 2);
  flow.close();
}
