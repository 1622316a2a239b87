// Part of tensorway.hpp: the addresses of messages, and requests and claims on them.
#ifndef TENSORWAY_REQUESTS_HPP
#define TENSORWAY_REQUESTS_HPP

#include <string_view>

#include "memory.hpp"

namespace tensorway {

namespace detail {

inline void reject(tw_claim claim, tw_endpoint endpoint) { tw_reject(endpoint, claim); }

enum class Uses { caller_memory, buffer_to_send, buffer_to_receive };

inline void abandon(tw_request request, tw_endpoint endpoint, Uses uses) {
  if (uses != Uses::buffer_to_send) tw_cancel(endpoint, request);
  if (uses != Uses::caller_memory) return void(tw_detach(endpoint, request));
  while (tw_wait(endpoint, &request, TW_FOREVER, nullptr) == TW_ERROR_PEER_LOST && request) {
  }
}

}  // namespace detail

// Where a message goes: `{peer, tag}`, and whatever is chained to that.
struct To : tw_outgoing {
  To(Peer receiver, uint64_t with_tag) : tw_outgoing{receiver, with_tag, 0, 0, nullptr, 0} {}
  To& in_context(uint32_t number) { return context = number, *this; }
  To& synchronous() { return flags |= TW_SYNCHRONOUS, *this; }
  To& failed(uint32_t code) { return flags |= TW_FAILED, failure = code, *this; }
  // The description is borrowed until the send has been posted.
  To& described(const tw_description& given) { return description = &given, *this; }
};

// A description that is only a name, which it borrows.
inline tw_description named(std::string_view name) {
  return {TW_DTYPE_NONE, 0, nullptr, name.data(), name.size()};
}

// Which messages are taken: `{peer, tag}`, where either may be `any`.
inline constexpr std::nullopt_t any = std::nullopt;
struct From : tw_pattern {
  From(std::optional<Peer> sender, std::optional<uint64_t> with_tag)
      : tw_pattern{sender.value_or(0), with_tag.value_or(0), 0,
                   (sender ? 0u : TW_ANY_SOURCE) | (with_tag ? 0u : TW_ANY_TAG)} {}
  From& in_context(uint32_t number) { return context = number, *this; }
};

// A posted send or receive. It is false once it has been collected, so after an exception a true
// one is still posted.
//
// Destroying a request on a Buffer never waits: a send goes on, and a receive is cancelled. One on
// the caller's own memory is cancelled and waited for, because that memory may be about to go.
class [[nodiscard]] Request : public detail::Owner<detail::abandon, tw_endpoint, detail::Uses> {
 public:
  using Owner::Owner;

  Status wait(Deadline deadline = {}) {
    return detail::get<Status>(tw_wait, endpoint(), &handle_, deadline.nanoseconds);
  }
  std::optional<Status> test() { return detail::try_get<Status>(tw_test, endpoint(), &handle_); }
  std::optional<Status> take() { return detail::try_get<Status>(tw_take, endpoint(), &handle_); }
  bool is_finished() const { return check(tw_is_finished(endpoint(), handle_)); }
  void cancel() { check(tw_cancel(endpoint(), handle_)); }
  void detach() {
    check(tw_detach(endpoint(), handle_));
    release();
  }
  // Gives it to the completion queue, and returns the handle for Endpoint::cancel.
  tw_request enqueue(uint64_t token) {
    check(tw_enqueue(endpoint(), handle_, token));
    return release();
  }

 private:
  tw_endpoint endpoint() const { return std::get<0>(context_); }
};

// A request from the completion queue. A failed one is not thrown, so that its token is known.
struct Completion : tw_completion {
  std::optional<Error> error;
};

// A message that has been taken out of matching. Destroying the claim rejects it.
class [[nodiscard]] Claim : public detail::Owner<detail::reject, tw_endpoint> {
 public:
  Claim() = default;
  Claim(tw_endpoint endpoint, const From& from, Deadline deadline) : Owner(0, endpoint) {
    check(tw_claim_message(endpoint, &from, deadline.nanoseconds, &envelope_, &handle_));
  }

  const Envelope& envelope() const noexcept { return envelope_; }
  std::string_view name() const noexcept { return {envelope_.header, envelope_.header_bytes}; }
  std::vector<uint64_t> shape() const {
    return {envelope_.shape, envelope_.shape + envelope_.dimensions};
  }

  // After an exception the handle is kept, because the claim may be unspent.
  template <class Range>
  Status receive(Range&& into) {
    auto status = detail::get<Status>(tw_receive_claimed, endpoint(), handle_, std::data(into),
                                      detail::bytes_of(into));
    release();
    return status;
  }
  template <class Range, class = decltype(std::data(std::declval<Range&>()))>
  Request post_receive(Range& into) {
    return post(detail::Uses::caller_memory, tw_post_receive_claimed, std::data(into),
                detail::bytes_of(into));
  }
  Request post_receive(const Buffer& into) {
    return post(detail::Uses::buffer_to_receive, tw_post_receive_claimed_buffer, into.handle());
  }
  // Receives it into a new tensor of its dtype and shape, or of bytes if it has none.
  Buffer receive_tensor() {
    Buffer tensor = envelope_.dtype == TW_DTYPE_NONE
                        ? Buffer::tensor(TW_DTYPE_U8, {envelope_.status.length})
                        : Buffer::tensor(envelope_.dtype, shape());
    post_receive(tensor).wait();
    return tensor;
  }
  void reject() { check(tw_reject(endpoint(), release())); }

 private:
  tw_endpoint endpoint() const { return std::get<0>(context_); }

  template <class Function, class... Arguments>
  Request post(detail::Uses uses, Function function, Arguments... arguments) {
    auto request = detail::get<tw_request>(function, endpoint(), handle_, arguments...);
    release();
    return Request(request, endpoint(), uses);
  }

  Envelope envelope_{};
};

}  // namespace tensorway

#endif  // TENSORWAY_REQUESTS_HPP
