// Tensorway's dataflow for C++17: tensors that may not exist yet, and ops that run when they do.
// tensorway.h has the details of each call.
#ifndef TENSORWAY_FLOW_HPP
#define TENSORWAY_FLOW_HPP

#include <algorithm>
#include <array>
#include <cstring>
#include <future>
#include <new>

#include "tensorway.hpp"

namespace tensorway {

template <class T>
constexpr uint32_t dtype_of() {
  using Plain = std::remove_cv_t<T>;
  constexpr uint32_t halvings = sizeof(T) == 8 ? 0 : sizeof(T) == 4 ? 1 : sizeof(T) == 2 ? 2 : 3;
  if constexpr (std::is_same_v<Plain, std::byte>)
    return TW_DTYPE_NONE;
  else if constexpr (std::is_same_v<Plain, bool>)
    return TW_DTYPE_BOOL;
  else if constexpr (std::is_same_v<Plain, double>)
    return TW_DTYPE_F64;
  else if constexpr (std::is_same_v<Plain, float>)
    return TW_DTYPE_F32;
  else {
    static_assert(std::is_integral_v<Plain> && sizeof(T) <= 8, "use std::byte for other elements");
    return uint32_t{std::is_signed_v<Plain> ? TW_DTYPE_I64 : TW_DTYPE_U64} + halvings;
  }
}

// A tensor's dtype, shape and place.
struct Meta : tw_meta {
  Meta(const tw_meta& given) : tw_meta(given) {}
  Meta(uint32_t of_dtype, std::initializer_list<uint64_t> of_shape, uint32_t in_place = 0)
      : tw_meta{of_dtype, static_cast<uint32_t>(of_shape.size()), {}, in_place} {
    std::copy_n(of_shape.begin(), std::min<size_t>(dimensions, TW_DIMENSIONS_MAX), shape);
  }
  uint64_t elements() const {
    uint64_t count = 1;
    for (uint32_t at = 0; at < dimensions && at < TW_DIMENSIONS_MAX; ++at) count *= shape[at];
    return count;
  }
};

// A tensor's elements, or its bytes if T is std::byte. On a device, data() is an address there.
template <class T>
class Elements {
 public:
  explicit Elements(tw_span span)
      : data_(static_cast<T*>(span.data)), size_(span.bytes / sizeof(T)) {}

  T* data() const noexcept { return data_; }
  size_t size() const noexcept { return size_; }
  T* begin() const noexcept { return data_; }
  T* end() const noexcept { return data_ + size_; }
  T& operator[](size_t index) const noexcept { return data_[index]; }

 private:
  T* data_;
  size_t size_;
};

// For an op to throw, where a code should go with the words. Any other exception has code 0.
struct Failure : std::runtime_error {
  Failure(const std::string& words, uint32_t with_code) : runtime_error(words), code(with_code) {}
  uint32_t code;
};

namespace detail {

inline void drop_promise(tw_promise promise, tw_flow flow) {
  tw_promise_fail(flow, promise, 0, "the promise was dropped");
}
inline void drop_remote(tw_remote remote) { tw_remote_fail(remote, 0, "the promise was dropped"); }

// Runs a callback's body, which gives its result, and turns an exception into a failure.
template <class Body>
int32_t guarded(Body body) noexcept {
  try {
    return body();
  } catch (const Failure& failure) {
    return tw_fail(failure.code, failure.what());
  } catch (const std::exception& error) {
    return tw_fail(0, error.what());
  } catch (...) {
    return tw_fail(0, "it threw something that is no std::exception");
  }
}

}  // namespace detail

// A result that any thread can settle. Destroying it unsettled fails the result.
class [[nodiscard]] Remote : public detail::Owner<detail::drop_remote> {
 public:
  using Owner::Owner;

  void finish() { check(tw_remote_finish(release())); }
  void fail(const std::string& words, uint32_t code = 0) {
    check(tw_remote_fail(handle_, code, words.c_str()));
    release();
  }
};

// An op's inputs and results, while its shape function or its kernel runs.
class Call {
 public:
  explicit Call(tw_call* call) : call_(call) {}

  size_t inputs() const {
    size_t count;
    return check(tw_call_counts(call_, &count, nullptr)), count;
  }
  size_t results() const { return detail::get<size_t>(tw_call_counts, call_, nullptr); }
  Meta meta(size_t index) const { return detail::get<tw_meta>(tw_call_meta, call_, index); }
  void describe(size_t index, const tw_meta& given, bool allocates = false) const {
    check(tw_call_describe(call_, index, &given, allocates));
  }

  template <class T>
  Elements<const T> input(size_t index) const {
    return Elements<const T>(detail::get<tw_span>(tw_call_input, call_, index, dtype_of<T>()));
  }
  template <class T>
  Elements<T> result(size_t index) const {
    return Elements<T>(detail::get<tw_span>(tw_call_result, call_, index, dtype_of<T>()));
  }
  template <class T>
  Elements<T> update(size_t index, size_t from_input) const {
    return Elements<T>(
        detail::get<tw_span>(tw_call_update, call_, index, from_input, dtype_of<T>()));
  }
  void fail(size_t index, const std::string& words, uint32_t code = 0) const {
    check(tw_call_fail(call_, index, code, words.c_str()));
  }
  Remote later(size_t index) const {
    return Remote(detail::get<tw_remote>(tw_call_later, call_, index));
  }
  // The results finish when `has_ended()` is true, and fail if it throws.
  template <class Ask>
  void finish_when(Ask has_ended) const {
    auto kept = std::make_unique<Ask>(std::move(has_ended));
    auto ask = [](void* it) {
      return detail::guarded([it] { return (*static_cast<Ask*>(it))() ? TW_OK : TW_AGAIN; });
    };
    check(tw_call_finish_when(
        call_, ask, [](void* it) { delete static_cast<Ask*>(it); }, kept.get()));
    static_cast<void>(kept.release());
  }

 private:
  tw_call* call_;
};

namespace detail {

template <class Op, class = void>
constexpr const char* name_of = "kernel";
template <class Op>
constexpr const char* name_of<Op, std::void_t<decltype(Op::name)>> = Op::name;
template <class Op, class = void>
constexpr bool is_same_shape = false;
template <class Op>
constexpr bool is_same_shape<Op, std::enable_if_t<Op::same_shape>> = true;
template <class Op, class = void>
constexpr bool has_shapes = false;
template <class Op>
constexpr bool has_shapes<Op, std::void_t<decltype(&Op::shapes)>> = true;

// Keeps an op in its attributes if its bytes can be copied there, and otherwise on the heap.
template <class Op>
struct Binding {
  static constexpr bool is_inline = std::is_trivially_copyable_v<Op> &&
                                    sizeof(Op) <= sizeof(tw_attributes) &&
                                    alignof(Op) <= alignof(tw_attributes);

  static Op& op_of(tw_attributes* attributes) {
    if constexpr (is_inline)
      return *std::launder(reinterpret_cast<Op*>(attributes));
    else
      return *reinterpret_cast<Op*>(attributes->words[0]);
  }

  static tw_op registered() {
    tw_op_table table{sizeof table, name_of<Op>, nullptr,
                      nullptr,      nullptr,     is_same_shape<Op> ? TW_SAME_SHAPE : 0u};
    table.run = [](tw_attributes* it, tw_call* call) {
      return guarded([=] { return op_of(it)(Call(call)), TW_OK; });
    };
    if constexpr (has_shapes<Op>) {
      table.shapes = [](tw_attributes* it, tw_call* call) {
        return guarded([=] { return op_of(it).shapes(Call(call)), TW_OK; });
      };
    }
    if constexpr (!is_inline) table.destroy = [](tw_attributes* it) { delete &op_of(it); };
    return get<tw_op>(tw_op_register, &table);
  }

  // Calls `dispatch(kind, attributes)`, and throws if that refuses.
  template <class Given, class Dispatch>
  static void with(Given&& op, Dispatch dispatch) {
    static const tw_op kind = registered();
    tw_attributes attributes{};
    if constexpr (is_inline) {
      if constexpr (!std::is_empty_v<Op>) std::memcpy(&attributes, &op, sizeof op);
      check(dispatch(kind, &attributes));
    } else {
      auto kept = std::make_unique<Op>(std::forward<Given>(op));
      attributes.words[0] = reinterpret_cast<uintptr_t>(kept.get());
      check(dispatch(kind, &attributes));
      static_cast<void>(kept.release());
    }
  }
};

}  // namespace detail

// One reference to a tensor or a chain. A copy is another, so move a tensor into its last op, which
// can then reuse its buffer. One that outlives its flow is stale, and harmless.
class Tensor {
 public:
  Tensor() = default;
  Tensor(tw_tensor given, tw_flow of_flow) noexcept : handle_(given), flow_(of_flow) {}
  Tensor(const Tensor& other)
      : handle_(other ? detail::get<tw_tensor>(tw_tensor_retain, other.flow_, other.handle_) : 0),
        flow_(other.flow_) {}
  Tensor(Tensor&& other) noexcept : handle_(other.release()), flow_(other.flow_) {}
  Tensor& operator=(Tensor other) noexcept {
    std::swap(handle_, other.handle_);
    std::swap(flow_, other.flow_);
    return *this;
  }
  ~Tensor() {
    if (handle_) tw_tensor_release(flow_, handle_);
  }

  tw_tensor handle() const noexcept { return handle_; }
  tw_flow flow() const noexcept { return flow_; }
  tw_tensor release() noexcept { return std::exchange(handle_, 0); }
  explicit operator bool() const noexcept { return handle_ != 0; }

  bool is_pending() const { return tw_tensor_test(flow_, handle_) == TW_AGAIN; }
  // These throw the tensor's failure.
  void wait(Deadline deadline = {}) const {
    check(tw_tensor_wait(flow_, handle_, deadline.nanoseconds));
  }
  Meta meta(Deadline deadline = {}) const {
    return detail::get<tw_meta>(tw_tensor_meta, flow_, handle_, deadline.nanoseconds);
  }
  // They last as long as this reference.
  template <class T>
  Elements<const T> elements() const& {
    return Elements<const T>(detail::get<tw_span>(tw_tensor_read, flow_, handle_, dtype_of<T>()));
  }
  template <class T>
  void elements() && = delete;
  template <class T>
  T item() const {
    auto all = elements<T>();
    if (all.size() != 1) throw std::length_error("the tensor does not have exactly one element");
    return all[0];
  }
  std::optional<Status> status() const {
    return detail::try_get<Status>(tw_tensor_status, flow_, handle_);
  }
  void cancel() const { check(tw_tensor_cancel(flow_, handle_)); }

 private:
  tw_tensor handle_ = 0;
  tw_flow flow_ = 0;
};

namespace detail {

inline std::vector<tw_tensor> handles_of(const std::vector<Tensor>& all) {
  std::vector<tw_tensor> handles(all.size());
  std::transform(all.begin(), all.end(), handles.begin(), [](auto& it) { return it.handle(); });
  return handles;
}

// Lets go of handles that the library has taken over.
inline void spend(std::vector<Tensor>& all) {
  for (Tensor& taken : all) taken.release();
}

template <class Handles>
auto own(const Handles& made, tw_flow flow) {
  return std::apply(
      [&](auto... it) { return std::array<Tensor, sizeof...(it)>{Tensor(it, flow)...}; }, made);
}

}  // namespace detail

// The right to settle a placeholder. Destroying it unsettled fails the tensor.
class [[nodiscard]] Promise : public detail::Owner<detail::drop_promise, tw_flow> {
 public:
  using Owner::Owner;

  void describe(const tw_meta& meta) { check(tw_promise_describe(flow(), handle_, &meta)); }
  void fulfil(Tensor tensor) {
    check(tw_promise_fulfil(flow(), handle_, tensor.handle()));
    release(), tensor.release();
  }
  void fail(const std::string& words, uint32_t code = 0) {
    check(tw_promise_fail(flow(), handle_, code, words.c_str()));
    release();
  }

 private:
  tw_flow flow() const { return std::get<0>(context_); }
};

// The default settings of a flow, to change.
struct FlowConfig : tw_flow_config {
  FlowConfig() { tw_flow_config_init(this, sizeof(tw_flow_config)); }
};

// How an op is ordered among effects.
struct Order {
  Tensor* chain = nullptr;
  uint32_t flags = 0;

  static Order after(Tensor& given) { return {&given, 0}; }
  // The chain is replaced with the one that follows the op.
  static Order effect(Tensor& given) { return {&given, TW_EFFECT}; }
};

// Tensors, the ops that wait for them, and perhaps an endpoint.
//
// An op is anything that can be called with a Call, such as a lambda. A class may also have
// `void shapes(Call)` or `static constexpr bool same_shape = true`, and a static `name`.
class Flow : public detail::Owner<tw_flow_destroy> {
 public:
  using Owner::Owner;

  static Flow create(const FlowConfig& config = {}) { return on(Endpoint(), config); }
  static Flow on(Endpoint endpoint, const FlowConfig& config = {}) {
    Flow made(detail::get<tw_flow>(tw_flow_new, endpoint.handle(), &config));
    endpoint.release();
    return made;
  }
  void close() {
    tw_result result = tw_flow_close(handle_);
    if (result != TW_ERROR_BUSY) release();
    check(result);
  }

  template <class Range>
  Tensor tensor(std::initializer_list<uint64_t> shape, const Range& elements) const {
    Meta meta(dtype_of<std::remove_pointer_t<decltype(std::data(elements))>>(), shape);
    if (meta.elements() != std::size(elements))
      throw std::length_error("the shape has another number of elements");
    return make(tw_tensor_copy, &meta, std::data(elements));
  }
  template <class T>
  Tensor scalar(T element) const {
    return tensor({}, std::array{element});
  }
  Tensor wrap(const tw_meta& meta, const Buffer& buffer) const {
    return make(tw_tensor_wrap, &meta, buffer.handle());
  }
  std::pair<Tensor, Promise> placeholder() const {
    tw_tensor made;
    auto promise = detail::get<tw_promise>(tw_placeholder, handle_, &made);
    return {Tensor(made, handle_), Promise(promise, handle_)};
  }
  // A chain that is ready when all of these are.
  Tensor chain(const std::vector<Tensor>& all = {}) const {
    return make(tw_chain, detail::handles_of(all).data(), all.size());
  }

  // Dispatches an op with one result.
  template <class Op, class... Inputs>
  Tensor apply(Op&& op, Inputs&&... inputs) const {
    return std::move(dispatch<1>({}, std::forward<Op>(op), std::forward<Inputs>(inputs)...)[0]);
  }
  // Inputs that are moved in stay the caller's if the op is refused.
  template <size_t count, class Op, class... Inputs>
  std::array<Tensor, count> dispatch(Order order, Op&& op, Inputs&&... inputs) const {
    return dispatch_owned<count>(order, std::forward<Op>(op),
                                 owned(std::forward<Inputs>(inputs))...);
  }
  // It empties `inputs`, unless the op is refused.
  template <class Op>
  std::vector<Tensor> dispatch(Order order, Op&& op, std::vector<Tensor>& inputs,
                               size_t count) const {
    std::vector<tw_tensor> made(count);
    std::vector<Tensor> results(count);
    start(order, std::forward<Op>(op), detail::handles_of(inputs), made);
    detail::spend(inputs);
    inputs.clear();
    for (size_t at = 0; at < count; ++at) results[at] = Tensor(made[at], handle_);
    return results;
  }

  Tensor receive(const From& from, uint32_t place = 0) const {
    return make(tw_flow_receive, &from, place, nullptr);
  }
  Tensor receive(const From& from, const tw_meta& expected) const {
    return make(tw_flow_receive, &from, expected.place, &expected);
  }
  // Gives a chain that is ready when the send has finished.
  Tensor send(const To& to, Tensor value) const {
    Tensor sent = make(tw_flow_send, &to, value.handle());
    value.release();
    return sent;
  }
  // Gives what `borrow(endpoint)` gives, which may not use the flow, or drop its tensors.
  template <class Borrow>
  auto with_endpoint(Borrow borrow) const {
    std::packaged_task<decltype(borrow(std::declval<Endpoint&>()))(Endpoint&)> task(
        std::move(borrow));
    auto call = [](void* it, tw_endpoint lent) {
      Endpoint endpoint(lent);
      (*static_cast<decltype(task)*>(it))(endpoint);
      endpoint.release();
    };
    check(tw_flow_with_endpoint(handle_, call, &task));
    return task.get_future().get();
  }
  uint32_t add_cuda(uint32_t ordinal) const {
    return detail::get<uint32_t>(tw_flow_add_cuda, handle_, ordinal);
  }

  bool poll() const { return detail::get<bool>(tw_flow_poll, handle_); }
  void wait_all(Deadline deadline = {}) const {
    check(tw_flow_wait_all(handle_, deadline.nanoseconds));
  }
  void cancel() const { check(tw_flow_cancel(handle_)); }
  int descriptor() const { return detail::get<int>(tw_flow_descriptor, handle_); }
  [[nodiscard]] int prepare_sleep() const {
    return detail::get<int>(tw_flow_prepare_sleep, handle_);
  }
  std::string describe_pending() const {
    return detail::get<const char*>(tw_flow_describe_pending, handle_);
  }

 private:
  static Tensor owned(const Tensor& kept) { return kept; }
  static Tensor&& owned(Tensor&& moved) { return std::move(moved); }

  template <class Function, class... Arguments>
  Tensor make(Function function, Arguments... arguments) const {
    return Tensor(detail::get<tw_tensor>(function, handle_, arguments...), handle_);
  }

  template <size_t count, class Op, class... Inputs>
  std::array<Tensor, count> dispatch_owned(Order order, Op&& op, Inputs&&... inputs) const {
    std::array<tw_tensor, count> made;
    start(order, std::forward<Op>(op), std::array<tw_tensor, sizeof...(Inputs)>{inputs.handle()...},
          made);
    (inputs.release(), ...);
    return detail::own(made, handle_);
  }

  template <class Op, class Inputs, class Results>
  void start(Order order, Op&& op, const Inputs& inputs, Results& made) const {
    detail::Binding<std::decay_t<Op>>::with(
        std::forward<Op>(op), [&](tw_op kind, auto* attributes) {
          if (!order.chain) {
            return tw_dispatch(handle_, kind, attributes, inputs.data(), inputs.size(), made.data(),
                               made.size());
          }
          tw_tensor next = order.chain->release();
          tw_result result =
              tw_dispatch_in_order(handle_, &next, order.flags, kind, attributes, inputs.data(),
                                   inputs.size(), made.data(), made.size());
          *order.chain = Tensor(next, handle_);
          return result;
        });
  }
};

}  // namespace tensorway

#endif  // TENSORWAY_FLOW_HPP
