// Jobs and connections that no launcher has set up, and the settings that wire them.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <future>
#include <tensorway.hpp>

#include "check.h"

using namespace tensorway;

// Swaps ranks with the other of two, and says which link carried them.
static std::string greet(Endpoint endpoint) {
  std::array<uint32_t, 1> mine{endpoint.rank()}, theirs{};
  Peer other = endpoint.peer(1 - endpoint.rank());
  endpoint.send({other, 0}, mine);
  endpoint.receive({other, 0}, theirs);
  CHECK(endpoint.size() == 2 && mine[0] + theirs[0] == 1);
  std::string link = endpoint.paths(other).link;
  // A rank that closed at once could be gone before the other has asked for its path.
  endpoint.send({other, 1}, mine);
  endpoint.receive({other, 1}, theirs);
  endpoint.close();
  return link;
}

template <class Join>
static void both_greet_over(const char* link, Join join) {
  auto second = std::async(std::launch::async, [&] { return greet(join(1)); });
  CHECK(greet(join(0)) == link && second.get() == link);
}

static void another_program_joins_by_its_environment(char* program) {
  auto job = Job::create(2);
  auto variables = job.environment(1);
  pid_t child = fork();
  if (child == 0) {
    for (auto& variable : variables) {
      size_t end = variable.find('=');
      setenv(variable.substr(0, end).c_str(), &variable[end + 1], 1);
    }
    execl(program, program, "second", nullptr);
    _exit(1);
  }
  int status;
  CHECK(greet(Endpoint::join(job, 0)) == "shm");
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void settings_choose_the_link() {
  Config config;
  config.transport = TW_TRANSPORT_TCP;
  config.network_interface = "127.0.0.1";
  config.flags = TW_CONNECT_AT_JOIN;
  auto job = Job::create(2);
  both_greet_over("tcp", [&](uint32_t rank) {
    auto endpoint = Endpoint::join(job, rank, config);
    CHECK(endpoint.config().transport == TW_TRANSPORT_TCP);
    CHECK(endpoint.paths(endpoint.peer(1 - rank)).small_bytes_max > 0);
    return endpoint;
  });
  config.transport = 99;
  CHECK(throws(TW_ERROR_UNSUPPORTED, "99 is no transport", [&] { Endpoint::create(config); }));
}

static void ranks_meet_at_an_address() {
  auto address = "shm:tensorway-test-" + std::to_string(getpid()) + "-" + std::to_string(tw_now());
  both_greet_over("shm", [&](uint32_t rank) { return Endpoint::join_at(address, rank, 2); });
  CHECK(throws(TW_ERROR_ARGUMENT, "no rank 2", [&] { Endpoint::join_at(address, 2, 2); }));
}

static void nobody_waits_for_a_rank_that_has_ended() {
  auto job = Job::create(2);
  job.announce_end(1);
  CHECK(throws(TW_ERROR_SETUP, "ended", [&] { Endpoint::join(job, 0); }));
  CHECK(throws(TW_ERROR_ARGUMENT, "no rank 2", [&] { job.environment(2); }));
}

static void a_listener_tells_its_port_and_keys_come_from_files() {
  char path[] = "/tmp/tensorway-key-XXXXXX";
  int file = mkstemp(path);
  CHECK(write(file, "secret\n", 7) == 7 && close(file) == 0);
  Config from_file, from_environment;
  from_file.key_file = path;
  from_environment.flags = TW_KEY_FROM_ENVIRONMENT;
  setenv("TENSORWAY_KEY", "secret", 1);
  auto server = Endpoint::create(from_file), client = Endpoint::create(from_environment);
  unlink(path);
  CHECK(throws(TW_ERROR_ARGUMENT, path, [&] { Endpoint::create(from_file); }));
  CHECK(throws(TW_ERROR_SETUP, "key_file",
               [] { Endpoint::create().listen("tcp:127.0.0.1:0"); }));

  CHECK(server.listening().empty());
  server.listen("tcp:127.0.0.1:0");
  server.listen("tcp:127.0.0.1:0");
  auto addresses = server.listening();
  CHECK(addresses.size() == 2 && addresses[0] != addresses[1]);
  Peer peer = client.start_connect(addresses[1]);
  std::optional<Event> event;
  while (!(event = client.next_event())) server.poll(), client.poll();
  CHECK(event->peer == peer && event->cause == TW_CAUSE_NONE);
}

int main(int count, char** arguments) {
  if (count > 1) return greet(Endpoint::join()) != "shm";
  another_program_joins_by_its_environment(arguments[0]);
  settings_choose_the_link();
  ranks_meet_at_an_address();
  nobody_waits_for_a_rank_that_has_ended();
  a_listener_tells_its_port_and_keys_come_from_files();
  CHECK(links().at(1).name == std::string("shm") && links()[1].is_available);
  CHECK(devices().at(0).is_available && strchr(tw_version(), '.'));
}
