// Part of tensorway.hpp: errors, deadlines, and what all owners are made of.
#ifndef TENSORWAY_BASE_HPP
#define TENSORWAY_BASE_HPP

#include <chrono>
#include <iterator>
#include <optional>
#include <stdexcept>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "../tensorway.h"

namespace tensorway {

using Peer = tw_peer;
using Status = tw_status;
using Envelope = tw_envelope;
using Event = tw_event;

// This thread's last error.
class Error : public std::runtime_error {
 public:
  Error() : std::runtime_error(tw_error_message()) { tw_last_error(&details_, sizeof details_); }
  tw_result result() const noexcept { return details_.result; }
  const tw_error& details() const noexcept { return details_; }

 private:
  tw_error details_;
};

// Throws an error, and otherwise says whether the result is TW_OK rather than TW_AGAIN.
inline bool check(tw_result result) {
  if (result < TW_OK) throw Error();
  return result == TW_OK;
}

namespace detail {

// Calls a function whose last parameter is its output.
template <class T, class Function, class... Arguments>
T get(Function function, Arguments... arguments) {
  T value;
  check(function(arguments..., &value));
  return value;
}

template <class T, class Function, class... Arguments>
std::optional<T> try_get(Function function, Arguments... arguments) {
  T value;
  return check(function(arguments..., &value)) ? std::optional<T>(value) : std::nullopt;
}

template <class T, class Function, class... Arguments>
T report(Function function, Arguments... arguments) {
  T value;
  check(function(arguments..., &value, sizeof value));
  return value;
}

template <class T, class Function, class... Arguments>
std::vector<T> list(Function function, Arguments... arguments) {
  std::vector<T> items(get<size_t>(function, arguments..., nullptr, 0));
  get<size_t>(function, arguments..., items.data(), items.size());
  return items;
}

// Owns a handle, and ends it with `end(handle, context...)`.
template <auto end, class... Context>
class Owner {
 public:
  Owner() = default;
  explicit Owner(uint64_t handle, Context... context) noexcept
      : handle_(handle), context_(context...) {}
  Owner(Owner&& other) noexcept : handle_(other.release()), context_(other.context_) {}
  Owner& operator=(Owner&& other) noexcept {
    Owner old(std::move(other));
    std::swap(handle_, old.handle_);
    context_.swap(old.context_);
    return *this;
  }
  ~Owner() {
    if (handle_) std::apply([this](Context... context) { end(handle_, context...); }, context_);
  }

  // The C handle, which is zero once this has been moved from or spent.
  uint64_t handle() const noexcept { return handle_; }
  uint64_t release() noexcept { return std::exchange(handle_, 0); }
  explicit operator bool() const noexcept { return handle_ != 0; }

 protected:
  uint64_t handle_ = 0;
  std::tuple<Context...> context_;
};

// The bytes of a contiguous container or an array.
template <class Range>
size_t bytes_of(const Range& range) {
  using Element = std::remove_pointer_t<decltype(std::data(range))>;
  static_assert(std::is_trivially_copyable_v<Element>, "only plain elements can be moved");
  return std::size(range) * sizeof(Element);
}

}  // namespace detail

// When a wait gives up: never, after a duration, or at a time of the steady clock.
struct Deadline {
  tw_deadline nanoseconds = TW_FOREVER;

  Deadline() = default;
  template <class Count, class Period>
  Deadline(std::chrono::duration<Count, Period> timeout) {
    double left = std::chrono::duration<double, std::nano>(timeout).count();
    if (left < 0x1p63) nanoseconds = tw_now() + (left > 0 ? static_cast<uint64_t>(left) : 0);
  }
  Deadline(std::chrono::steady_clock::time_point time)
      : nanoseconds(
            time.time_since_epoch().count() > 0
                ? static_cast<uint64_t>(std::chrono::nanoseconds(time.time_since_epoch()).count())
                : 0) {}
};

}  // namespace tensorway

#endif  // TENSORWAY_BASE_HPP
