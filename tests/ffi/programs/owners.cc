// The C++ types, between two processes.
#include <array>
#include <numeric>
#include <tensorway.hpp>

#include "check.h"

namespace tw = tensorway;
using namespace std::chrono_literals;

template <class... Types>
constexpr bool are_move_only = (... && (std::is_nothrow_move_constructible_v<Types> &&
                                        std::is_nothrow_move_assignable_v<Types> &&
                                        !std::is_copy_constructible_v<Types> &&
                                        !std::is_copy_assignable_v<Types>));
static_assert(are_move_only<tw::Endpoint, tw::Request, tw::Claim, tw::Buffer, tw::Lease, tw::Pool,
                            tw::Mappable<float>>);

static void send_all(tw::Endpoint& endpoint, tw::Peer other) {
  tw::Mappable<float> values(LARGE);
  std::iota(values.begin(), values.end(), 0.0f);
  endpoint.post_send({other, 1}, values).wait();
  CHECK(throws(TW_ERROR_REJECTED, "", [&] { endpoint.send({other, 2}, values); }));

  // Neither handle is kept, and the send goes on.
  tw_description name = tw::named("zeros");
  static_cast<void>(endpoint.post_send(tw::To(other, 3).described(name),
                                       tw::Buffer::tensor(TW_DTYPE_BF16, {512, 300})));

  const std::array<int, 6> matrix{0, 1, 2, 3, 4, 5};
  endpoint
      .post_send(tw::To(other, 4).in_context(7).synchronous(),
                 tw::Buffer::strided(tw::memory_of(matrix), 1, {3}, {2}))
      .wait();
  endpoint.send(tw::To(other, 5).failed(13), matrix);
  endpoint.post_send({other, 6}, tw::Buffer::pages({tw::memory_of(matrix)}, 2, {2, 0}, {0, 2}))
      .wait();
  endpoint.post_send({other, 7}, tw::Buffer::runs(tw::memory_of(matrix), {{4, 1}})).wait();
}

static void receive_all(tw::Endpoint& endpoint, tw::Peer other) {
  tw::Mappable<float> values(LARGE);
  std::vector<tw::Request> requests(1);
  requests.push_back(endpoint.post_receive({other, 1}, values));
  CHECK(endpoint.wait_any(requests) == 1 && requests[1].is_finished());
  CHECK(requests[1].take()->method == TW_METHOD_SHARED && !requests[1] && values[777] == 777);

  CHECK(endpoint.probe({other, 2}).status.length == 4 * LARGE && endpoint.try_probe({tw::any, 2}));
  static_cast<void>(endpoint.claim({other, 2}));

  tw::Claim claim = endpoint.claim({other, 3});
  CHECK(claim.name() == "zeros" && claim.shape() == std::vector<uint64_t>({512, 300}));
  DLManagedTensorVersioned* exported = claim.receive_tensor().to_dlpack();
  CHECK(!claim && reinterpret_cast<tw_dl_managed_tensor_versioned*>(exported)->dl_tensor.code == 4);
  tw::Buffer again = tw::Buffer::from_dlpack(exported);

  std::array<int, 6> row{};
  CHECK(endpoint.receive(tw::From(tw::any, tw::any).in_context(7), row).tag == 4 && row[2] == 5);
  endpoint.post_receive({other, 5}, row).enqueue(55);
  tw::Completion done = endpoint.wait_completion(60s);
  CHECK(done.token == 55 && done.error->details().failure == 13 && !endpoint.next_completion());

  tw::Lease lease = tw::Pool(1, 4, 8).lease_pages({3, 1});
  endpoint.post_receive({other, 6}, lease).wait();
  CHECK(lease.pages().back() == 1 && static_cast<int*>(lease.page(0, 0))[1] == 5);
  CHECK(endpoint.claim({other, 7}).receive(row).length == 4 && row[0] == 4);
}

static void destructors_end_requests(tw::Endpoint& endpoint) {
  tw::Pool pool(1, 2, 8);
  size_t before = endpoint.pending().size();
  {
    std::vector<char> doomed(8);
    tw::Request request = endpoint.post_receive({endpoint.me(), 0}, doomed);
    CHECK(throws(TW_ERROR_TIMED_OUT, "", [&] { request.wait(1ms); }));
    CHECK(throws(TW_ERROR_TIMED_OUT, "", [&] { request.wait(std::chrono::steady_clock::now()); }));
    CHECK(request && !request.test());
    request = endpoint.post_receive({endpoint.me(), 0}, pool.lease(2));
    CHECK(endpoint.pending().size() == before + 1 && pool.free_pages() == 0);
  }
  CHECK(endpoint.describe_pending().empty() && pool.free_pages() == 2);

  tw::Request orphan;
  {
    tw::Endpoint brief = tw::Endpoint::create(), moved = std::move(brief);
    CHECK(throws(TW_ERROR_HANDLE, "", [&] { brief.poll(); }));
    orphan = moved.post_receive({tw::any, tw::any}, pool.lease(1));
  }
  CHECK(throws(TW_ERROR_HANDLE, "", [&] { orphan.wait(); }));
  CHECK(pool.free_pages() == 2);
}

int main() {
  tw::Config config;
  config.peers = 1;
  tw::Endpoint endpoint = tw::Endpoint::join(config);
  tw::Peer other = endpoint.peer(1 - endpoint.rank());
  CHECK(endpoint.config().peers == 2 && endpoint.peers() == std::vector{other});
  destructors_end_requests(endpoint);
  (endpoint.rank() == 0 ? send_all : receive_all)(endpoint, other);
  endpoint.close();
}
