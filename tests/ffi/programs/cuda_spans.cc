// GPU memory through the C++ owners, from an endpoint to itself.
#include <tensorway_flow.hpp>

#include "driver.h"

using namespace tensorway;

int main() {
  void* stream = start_cuda();
  auto endpoint = Endpoint::create();
  CudaConfig config;
  config.outboxes = 0;
  endpoint.add_cuda(0, config);
  const auto* from = reinterpret_cast<const float*>(on_gpu(LARGE, 1));
  auto* into = reinterpret_cast<float*>(on_gpu(LARGE, 2));

  auto receive = endpoint.post_receive({endpoint.me(), 1}, CudaSpan(into, LARGE / 4, stream));
  endpoint.post_send({endpoint.me(), 1}, CudaSpan(from, LARGE / 4)).wait();
  CHECK(receive.wait().method == TW_METHOD_LOCAL && gpu_is_filled(into, LARGE, 1));

  Pool pool({CudaSpan(into, LARGE / 4)}, 1024);
  Lease lease = pool.lease_pages({9});
  auto send = endpoint.post_send({endpoint.me(), 2}, Buffer::whole(CudaSpan(from + 1, 1024)));
  endpoint.post_receive({endpoint.me(), 2}, lease.on_stream(stream)).wait();
  CHECK(send.wait().length == 4096 && gpu_is_filled(lease.page(0, 0), 4096, 5));

  // Each keeps only the lease alive. A chain of them all would overflow the stack as it ends.
  Buffer alias = lease.on_stream(stream);
  for (int round = 0; round < 200000; ++round) alias = alias.on_stream(stream);
  size_t free_pages = pool.free_pages();
  lease = {};
  CHECK(pool.free_pages() == free_pages);
  alias = {};
  CHECK(pool.free_pages() == free_pages + 1);
  CHECK(throws(TW_ERROR_ARGUMENT, "no GPU 99", [] { Flow::create().add_cuda(99); }));

  try {
    (void)endpoint.post_receive({endpoint.me(), 3}, CudaSpan(from, 1));
    CHECK(!"const elements were received into");
  } catch (const std::invalid_argument&) {
  }
  endpoint.close();
}
