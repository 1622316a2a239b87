// Two processes talk over a link of their own, with their tables in their own memory.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <tensorway.hpp>

#include "check.h"

namespace tw = tensorway;

static int polls, links_destroyed;

// One peer over a sequenced-packet socket, with room for one frame each way.
class SocketLink final : public tw::Link {
 public:
  explicit SocketLink(int socket, size_t frame_bytes = 8192)
      : socket_(socket), incoming_(frame_bytes), outgoing_(frame_bytes) {
    arm(EPOLL_CTL_ADD);
  }
  ~SocketLink() override {
    ::close(socket_);
    ::close(epoll_);
    ++links_destroyed;
  }
  void attach(uint32_t slot) { slot_ = slot; }

  size_t frame_bytes_max() const noexcept override { return incoming_.size(); }
  bool poll() noexcept override {
    ++polls;
    is_named_ = false;
    return flush();
  }
  bool next_ready(uint32_t& slot) noexcept override {
    slot = slot_.value_or(0);
    return slot_ && !std::exchange(is_named_, true);
  }
  const void* peek(uint32_t, size_t& length) noexcept override {
    if (!received_ && !cause_) {
      ssize_t result = recv(socket_, incoming_.data(), incoming_.size(), MSG_DONTWAIT);
      // A reset is reported ahead of the frames that are still queued.
      if (result < 0 && errno == ECONNRESET) return peek(0, length);
      if (result == 0) cause_ = TW_CAUSE_HUNG_UP;
      received_ = result > 0 ? static_cast<size_t>(result) : 0;
    }
    length = received_;
    return received_ ? incoming_.data() : nullptr;
  }
  void consume(uint32_t) noexcept override { received_ = 0; }
  void* lend(uint32_t, size_t) noexcept override {
    return unsent_ || cause_ ? nullptr : outgoing_.data();
  }
  void commit(uint32_t, size_t length) noexcept override {
    unsent_ = length;
    flush();
  }
  bool is_flushed(uint32_t) noexcept override { return !unsent_; }
  void close(uint32_t) noexcept override { cause_ = TW_CAUSE_DISCONNECTED; }
  bool next_closed(uint32_t& slot, uint32_t& cause) noexcept override {
    if (!slot_ || !cause_ || unsent_) return false;
    slot = *std::exchange(slot_, std::nullopt);
    cause = cause_;
    epoll_ctl(epoll_, EPOLL_CTL_DEL, socket_, nullptr);
    shutdown(socket_, SHUT_WR);
    return true;
  }
  int descriptor() noexcept override { return epoll_; }
  void prepare_sleep() noexcept override { arm(EPOLL_CTL_MOD); }

 private:
  void arm(int operation) {
    epoll_event event{EPOLLIN | (unsent_ ? uint32_t{EPOLLOUT} : 0), {}};
    epoll_ctl(epoll_, operation, socket_, &event);
  }
  bool flush() {
    if (!unsent_) return false;
    ssize_t sent = send(socket_, outgoing_.data(), unsent_, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN) return false;
    unsent_ = 0;
    return true;
  }

  int socket_, epoll_ = epoll_create1(0);
  std::optional<uint32_t> slot_;
  std::vector<char> incoming_, outgoing_;
  size_t received_ = 0, unsent_ = 0;
  uint32_t cause_ = TW_CAUSE_NONE;
  bool is_named_ = false;
};

static tw::Peer plug_in(tw::Endpoint& endpoint, int socket) {
  auto link = std::make_unique<SocketLink>(socket);
  SocketLink& kept = *link;
  tw::Peer peer = endpoint.add_peer(endpoint.add_link(std::move(link)));
  kept.attach(tw_peer_slot(peer));
  return peer;
}

static void idle() { poll(nullptr, 0, 300); }

static void answer(tw::Endpoint& endpoint, tw::Peer peer) {
  std::vector<char> data(4 * LARGE);
  CHECK(endpoint.wait_event().peer == peer);
  tw::Request request = endpoint.post_receive({peer, 1}, data);
  while (endpoint.pending().at(0).waits_for == TW_WAITS_FOR_MESSAGE) endpoint.poll();
  idle();
  CHECK(request.wait().method == TW_METHOD_CHUNKS && is_filled(data.data(), data.size(), 4));
  idle();
  endpoint.send({peer, 2}, "awake");
}

static void ask(tw::Endpoint& endpoint, tw::Peer peer) {
  std::vector<char> data(4 * LARGE);
  fill(data.data(), data.size(), 4);
  // It fills the socket, and sleeps until there is room.
  endpoint.send({peer, 1}, data);
  tw_paths paths = endpoint.paths(peer);
  CHECK(!strcmp(paths.link, "foreign") && paths.small_bytes_max == 8192);
  CHECK(paths.large[1][1] == TW_METHOD_CHUNKS);

  tw::Request request = endpoint.post_receive({tw::any, 2}, data);
  polls = 0;
  while (!request.take()) {
    pollfd waited{endpoint.descriptor(), POLLIN, 0};
    poll(&waited, 1, endpoint.prepare_sleep());
    endpoint.poll();
  }
  CHECK(polls < 50 && !strcmp(data.data(), "awake"));
}

// The first socket carries an orderly talk, and the second is dropped.
static void run(bool is_child, int socket, int dropped) {
  tw::Config config;
  config.peers = 3;
  config.unexpected_bytes = 1 << 20;
  size_t bytes = config.footprint().table_bytes;
  std::unique_ptr<char[]> tables(new char[bytes]);
  config.table_memory = tables.get();
  config.table_memory_bytes = bytes;
  tw::Endpoint endpoint = tw::Endpoint::create(config);

  try {
    endpoint.add_link(std::make_unique<SocketLink>(-1, TW_FRAME_BYTES_MIN - 1));
    CHECK(false);
  } catch (const tw::Error& error) {
    CHECK(error.result() == TW_ERROR_ARGUMENT && links_destroyed == 1);
  }
  if (is_child) {
    close(dropped);
  } else {
    tw::Peer lost = plug_in(endpoint, dropped);
    tw::Event event = endpoint.wait_event();
    CHECK(event.peer == lost && event.cause == TW_CAUSE_HUNG_UP);
  }
  (is_child ? answer : ask)(endpoint, plug_in(endpoint, socket));
  endpoint.close();
}

int main() {
  std::array<int, 2> talk, drop;
  CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, talk.data()));
  CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, drop.data()));
  pid_t child = fork();
  CHECK(child >= 0);
  bool is_child = child == 0;
  close(talk[!is_child]);
  close(drop[!is_child]);
  run(is_child, talk[is_child], drop[is_child]);
  CHECK(links_destroyed == (is_child ? 2 : 3));
  int status = 0;
  CHECK(is_child || (waitpid(child, &status, 0) == child && status == 0));
}
