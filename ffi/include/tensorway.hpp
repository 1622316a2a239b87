// Tensorway for C++17: move-only owners of the handles in tensorway.h, which has the details of
// each call. Errors are thrown as tensorway::Error, and "not yet" is an empty optional.
#ifndef TENSORWAY_HPP
#define TENSORWAY_HPP

#include <string>

#include "tensorway/link.hpp"
#include "tensorway/requests.hpp"

namespace tensorway {

// The default settings, to change.
struct Config : tw_config {
  Config() { tw_config_init(this, sizeof(tw_config)); }
  tw_footprint footprint() const { return detail::report<tw_footprint>(tw_config_footprint, this); }
};

// The default sizes of a GPU's pools, to change.
struct CudaConfig : tw_cuda_config {
  CudaConfig() { tw_cuda_config_init(this, sizeof(tw_cuda_config)); }
};

inline std::vector<tw_availability> links() { return detail::list<tw_availability>(tw_list_links); }
inline std::vector<tw_availability> devices() {
  return detail::list<tw_availability>(tw_list_devices);
}

// A fixed number of ranks on this host, which the program starts itself.
class Job : public detail::Owner<tw_job_release> {
 public:
  using Owner::Owner;

  static Job create(uint32_t size) { return Job(detail::get<tw_job>(tw_job_new, size)); }
  // Each is "NAME=value".
  std::vector<std::string> environment(uint32_t rank) const {
    auto text = detail::list<char>(tw_job_environment, handle_, rank);
    std::vector<std::string> variables;
    for (size_t at = 0; at < text.size(); at += variables.back().size() + 1) {
      variables.emplace_back(&text[at]);
    }
    return variables;
  }
  void announce_end(uint32_t rank) const { check(tw_job_announce_end(handle_, rank)); }
};

// One process's end of all its connections. End with close(), which says whether everything was
// delivered. A request or claim that outlives it is stale, and harmless.
class Endpoint : public detail::Owner<tw_endpoint_destroy> {
 public:
  using Owner::Owner;

  static Endpoint join(const Config& config = {}) {
    return Endpoint(detail::get<tw_endpoint>(tw_endpoint_join, &config));
  }
  static Endpoint join(const Job& job, uint32_t as_rank, const Config& config = {}) {
    return Endpoint(detail::get<tw_endpoint>(tw_endpoint_join_job, &config, job.handle(), as_rank));
  }
  static Endpoint join_at(const std::string& address, uint32_t as_rank, uint32_t ranks,
                          const Config& config = {}) {
    return Endpoint(
        detail::get<tw_endpoint>(tw_endpoint_join_at, &config, address.c_str(), as_rank, ranks));
  }
  static Endpoint create(const Config& config = {}) {
    return Endpoint(detail::get<tw_endpoint>(tw_endpoint_new, &config));
  }
  void close(Deadline deadline = std::chrono::seconds(30)) {
    check(tw_endpoint_close(handle_, deadline.nanoseconds));
  }

  uint32_t rank() const { return detail::get<uint32_t>(tw_rank, handle_); }
  uint32_t size() const { return detail::get<uint32_t>(tw_size, handle_); }
  Peer peer(uint32_t of_rank) const { return detail::get<Peer>(tw_peer_of_rank, handle_, of_rank); }
  Peer me() const { return peer(rank()); }
  std::vector<Peer> peers() const { return detail::list<Peer>(tw_list_peers, handle_); }

  void listen(const std::string& address) { check(tw_listen(handle_, address.c_str())); }
  std::vector<std::string> listening() const {
    auto texts = detail::list<const char*>(tw_list_listening, handle_);
    return {texts.begin(), texts.end()};
  }
  Peer connect(const std::string& address) {
    return detail::get<Peer>(tw_connect, handle_, address.c_str());
  }
  Peer start_connect(const std::string& address) {
    return detail::get<Peer>(tw_start_connect, handle_, address.c_str());
  }
  void disconnect(Peer other) { check(tw_disconnect(handle_, other)); }
  tw_link add_link(std::unique_ptr<Link> link) {
    if (!link) throw std::invalid_argument("the link is null");
    tw_link_table table = link->table();
    auto added = detail::get<tw_link>(tw_add_link, handle_, &table);
    static_cast<void>(link.release());
    return added;
  }
  void add_cuda(uint32_t ordinal, const CudaConfig& sizes = {}) {
    check(tw_add_cuda(handle_, ordinal, &sizes));
  }
  Peer add_peer(tw_link link) { return detail::get<Peer>(tw_add_peer, handle_, link); }
  std::optional<Event> next_event() { return detail::try_get<Event>(tw_next_event, handle_); }
  Event wait_event(Deadline deadline = {}) {
    return detail::get<Event>(tw_wait_event, handle_, deadline.nanoseconds);
  }

  // A Range is a contiguous container, a span or an array of plain elements.
  template <class Range>
  void send(const To& to, const Range& from, Deadline deadline = {}) {
    check(tw_send(handle_, &to, std::data(from), detail::bytes_of(from), deadline.nanoseconds));
  }
  template <class Range>
  bool try_send(const To& to, const Range& from) {
    return check(tw_try_send(handle_, &to, std::data(from), detail::bytes_of(from)));
  }
  template <class Range>
  Status receive(const From& from, Range&& into, Deadline deadline = {}) {
    return detail::get<Status>(tw_receive, handle_, &from, std::data(into), detail::bytes_of(into),
                               deadline.nanoseconds);
  }

  // The elements outlive the request, so a temporary container is not taken.
  template <class Range, class = decltype(std::data(std::declval<Range&>()))>
  Request post_send(const To& to, Range& from) {
    return post(detail::Uses::caller_memory, tw_post_send, &to, std::data(from),
                detail::bytes_of(from));
  }
  template <class Range, class = decltype(std::data(std::declval<Range&>()))>
  Request post_receive(const From& from, Range& into) {
    return post(detail::Uses::caller_memory, tw_post_receive, &from, std::data(into),
                detail::bytes_of(into));
  }
  Request post_send(const To& to, const CudaSpan& from) {
    return post(detail::Uses::caller_memory, tw_post_send_cuda, &to, from.data, from.bytes,
                from.stream);
  }
  Request post_receive(const From& from, const CudaSpan& into) {
    if (into.flags & TW_READ_ONLY) throw std::invalid_argument("the elements are const");
    return post(detail::Uses::caller_memory, tw_post_receive_cuda, &from, into.data, into.bytes,
                into.stream);
  }
  Request post_send(const To& to, const Buffer& from) {
    return post(detail::Uses::buffer_to_send, tw_post_send_buffer, &to, from.handle());
  }
  Request post_receive(const From& from, const Buffer& into) {
    return post(detail::Uses::buffer_to_receive, tw_post_receive_buffer, &from, into.handle());
  }

  // The index of a request that has finished. Those that have been collected are passed over.
  size_t wait_any(const std::vector<Request>& requests, Deadline deadline = {}) {
    handles_.clear();
    for (const Request& request : requests) {
      if (request) handles_.push_back(request.handle());
    }
    tw_request finished = handles_[detail::get<size_t>(tw_wait_any, handle_, handles_.data(),
                                                       handles_.size(), deadline.nanoseconds)];
    size_t index = 0;
    while (requests[index].handle() != finished) ++index;
    return index;
  }
  void cancel(tw_request enqueued) { check(tw_cancel(handle_, enqueued)); }
  std::optional<Completion> next_completion() { return collect(tw_next_completion); }
  Completion wait_completion(Deadline deadline = {}) {
    return *collect(tw_wait_completion, deadline.nanoseconds);
  }

  Envelope probe(const From& from, Deadline deadline = {}) {
    return detail::get<Envelope>(tw_probe, handle_, &from, deadline.nanoseconds);
  }
  std::optional<Envelope> try_probe(const From& from) {
    return detail::try_get<Envelope>(tw_try_probe, handle_, &from);
  }
  Claim claim(const From& from, Deadline deadline = {}) { return Claim(handle_, from, deadline); }

  bool poll() { return detail::get<bool>(tw_poll, handle_); }
  int descriptor() const { return detail::get<int>(tw_descriptor, handle_); }
  // The timeout for poll(2), in milliseconds.
  [[nodiscard]] int prepare_sleep() { return detail::get<int>(tw_prepare_sleep, handle_); }

  tw_config config() const { return detail::report<tw_config>(tw_endpoint_config, handle_); }
  tw_counters counters() const { return detail::report<tw_counters>(tw_read_counters, handle_); }
  tw_paths paths(Peer other) const {
    return detail::report<tw_paths>(tw_read_paths, handle_, other);
  }
  std::vector<tw_pending> pending() const {
    return detail::list<tw_pending>(tw_list_pending, handle_);
  }
  std::string describe_pending() const {
    return detail::get<const char*>(tw_describe_pending, handle_);
  }

 private:
  template <class Function, class... Arguments>
  Request post(detail::Uses uses, Function function, Arguments... arguments) {
    return Request(detail::get<tw_request>(function, handle_, arguments...), handle_, uses);
  }

  template <class Function, class... Arguments>
  std::optional<Completion> collect(Function function, Arguments... arguments) {
    Completion completion;
    tw_result result = function(handle_, arguments..., &completion);
    if (!completion.request && !check(result)) return std::nullopt;
    if (result != TW_OK) completion.error.emplace();
    return completion;
  }

  std::vector<tw_request> handles_;
};

}  // namespace tensorway

#endif  // TENSORWAY_HPP
