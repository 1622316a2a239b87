// Tensorway's graphs for C++17: arithmetic on the tensors of a flow, which is recorded, fused,
// planned and run as one op. tensorway.h has the details of each call.
//
// Ops take tensors by value. So temporaries are gone by the time that a result is needed, and can
// be fused, and a tensor that is moved into its last op can be overwritten.
#ifndef TENSORWAY_GRAPH_HPP
#define TENSORWAY_GRAPH_HPP

#include "tensorway_flow.hpp"

namespace tensorway {

// A length or a position: a number, or a sum of parameters and a number.
struct Size : tw_extent {
  Size(const tw_extent& given) : tw_extent(given) {}
  Size(uint64_t fixed) : tw_extent{static_cast<int64_t>(fixed), {}, fixed} {}

  friend Size operator+(Size sum, Size term) {
    sum.constant += term.constant, sum.bound += term.bound;
    for (size_t at = 0; at < TW_PARAMETERS_MAX; ++at) {
      sum.factors[at] = static_cast<uint16_t>(std::min(sum.factors[at] + term.factors[at], 0xffff));
    }
    return sum;
  }
  friend Size operator-(Size size, uint64_t less) {
    size.constant -= static_cast<int64_t>(less), size.bound -= std::min(size.bound, less);
    return size;
  }
};

// One of a run's parameters, which is at most `bound`.
inline Size parameter(size_t index, uint32_t bound) {
  if (index >= TW_PARAMETERS_MAX) throw std::out_of_range("a graph has four parameters");
  tw_extent extent{0, {}, bound};
  extent.factors[index] = 1;
  return extent;
}

// A Meta whose dimensions may depend on parameters.
struct Shape : tw_shape {
  Shape(const tw_shape& given) : tw_shape(given) {}
  Shape(uint32_t of_dtype, std::initializer_list<Size> of_sizes, uint32_t in_place = 0)
      : tw_shape{of_dtype, static_cast<uint32_t>(of_sizes.size()), {}, in_place} {
    std::copy_n(of_sizes.begin(), std::min<size_t>(dimensions, TW_DIMENSIONS_MAX), sizes);
  }
};

// A tensor, or a number that takes the dtype of the other operand.
struct Operand {
  Operand(Tensor given) : tensor(std::move(given)) {}
  Operand(double given) : number(given) {}
  Tensor tensor;
  std::optional<double> number;
};

namespace detail {

inline void spend(Tensor& taken) { taken.release(); }
template <class Plain>
void spend(const Plain&) {}

inline tw_tensor for_c(Tensor& tensor) { return tensor.handle(); }
template <class Plain>
const Plain& for_c(const Plain& plain) {
  return plain;
}

// Calls a function that makes a tensor, and takes over those among the arguments.
template <class Function, class... Arguments>
Tensor record(tw_flow flow, Function function, Arguments&&... arguments) {
  Tensor made(get<tw_tensor>(function, flow, for_c(arguments)...), flow);
  (spend(arguments), ...);
  return made;
}

// The same for a function whose first argument is a tensor.
template <class Function, class... Arguments>
Tensor derive(Function function, Tensor& x, Arguments&&... arguments) {
  return record(x.flow(), function, x, arguments...);
}

inline Tensor resized(decltype(tw_reshape) function, Tensor& x, const std::vector<Size>& sizes) {
  std::vector<tw_extent> extents(sizes.begin(), sizes.end());
  return derive(function, x, extents.data(), extents.size());
}

inline tw_flow flow_of(const std::vector<Tensor>& all) {
  if (all.empty()) throw std::invalid_argument("there are no tensors");
  return all[0].flow();
}

inline void release_graph(tw_graph graph, tw_flow flow) { tw_graph_release(flow, graph); }

}  // namespace detail

inline Tensor full(const Flow& flow, const Shape& shape, double value) {
  return detail::record(flow.handle(), tw_full, &shape, value);
}
// A stand-in for an input of a Graph.
inline Tensor input(const Flow& flow, const Shape& shape) {
  return detail::record(flow.handle(), tw_input, &shape);
}
inline uint32_t add_wgpu(const Flow& flow) {
  return detail::get<uint32_t>(tw_flow_add_wgpu, flow.handle());
}
inline Tensor to(Tensor x, uint32_t place) { return detail::derive(tw_tensor_to, x, place); }
inline Tensor named(Tensor x, const std::string& name) {
  return detail::derive(tw_tensor_named, x, name.c_str());
}
inline Shape shape_of(const Tensor& x) {
  return detail::get<tw_shape>(tw_tensor_shape, x.flow(), x.handle());
}
inline std::string draw(const Tensor& x) {
  return detail::get<const char*>(tw_tensor_draw, x.flow(), x.handle());
}
// Starts to compute several lazy tensors together. Reading or sending one does so for that one.
inline void resolve(const std::vector<Tensor>& all, uint32_t flags = 0) {
  check(tw_resolve(detail::flow_of(all), detail::handles_of(all).data(), all.size(), flags));
}

inline Tensor unary(uint32_t function, Tensor x) {
  return detail::record(x.flow(), tw_unary, function, x);
}
inline Tensor operator-(Tensor x) { return unary(TW_UNARY_NEG, std::move(x)); }
inline Tensor abs(Tensor x) { return unary(TW_UNARY_ABS, std::move(x)); }
inline Tensor relu(Tensor x) { return unary(TW_UNARY_RELU, std::move(x)); }
inline Tensor recip(Tensor x) { return unary(TW_UNARY_RECIP, std::move(x)); }
inline Tensor sqrt(Tensor x) { return unary(TW_UNARY_SQRT, std::move(x)); }
inline Tensor rsqrt(Tensor x) { return unary(TW_UNARY_RSQRT, std::move(x)); }
inline Tensor exp(Tensor x) { return unary(TW_UNARY_EXP, std::move(x)); }
inline Tensor log(Tensor x) { return unary(TW_UNARY_LOG, std::move(x)); }
inline Tensor sin(Tensor x) { return unary(TW_UNARY_SIN, std::move(x)); }
inline Tensor cos(Tensor x) { return unary(TW_UNARY_COS, std::move(x)); }
inline Tensor tanh(Tensor x) { return unary(TW_UNARY_TANH, std::move(x)); }
inline Tensor sigmoid(Tensor x) { return unary(TW_UNARY_SIGMOID, std::move(x)); }
inline Tensor erf(Tensor x) { return unary(TW_UNARY_ERF, std::move(x)); }
inline Tensor floor(Tensor x) { return unary(TW_UNARY_FLOOR, std::move(x)); }
inline Tensor gelu(Tensor x) { return unary(TW_UNARY_GELU, std::move(x)); }
inline Tensor gelu_tanh(Tensor x) { return unary(TW_UNARY_GELU_TANH, std::move(x)); }
inline Tensor silu(Tensor x) { return unary(TW_UNARY_SILU, std::move(x)); }

namespace detail {

inline Tensor binary(uint32_t function, Operand& x, Operand& y) {
  tw_flow flow = (x.number ? y : x).tensor.flow();
  if (y.number) return detail::record(flow, tw_binary_number, function, x.tensor, *y.number);
  if (x.number) {
    Shape scalar = shape_of(y.tensor);
    scalar.dimensions = 0;
    x.tensor = detail::record(flow, tw_full, &scalar, *x.number);
  }
  return detail::record(flow, tw_binary, function, x.tensor, y.tensor);
}

}  // namespace detail

inline Tensor operator+(Operand x, Operand y) { return detail::binary(TW_BINARY_ADD, x, y); }
inline Tensor operator-(Operand x, Operand y) { return detail::binary(TW_BINARY_SUB, x, y); }
inline Tensor operator*(Operand x, Operand y) { return detail::binary(TW_BINARY_MUL, x, y); }
inline Tensor operator/(Operand x, Operand y) { return detail::binary(TW_BINARY_DIV, x, y); }
inline Tensor minimum(Operand x, Operand y) { return detail::binary(TW_BINARY_MINIMUM, x, y); }
inline Tensor maximum(Operand x, Operand y) { return detail::binary(TW_BINARY_MAXIMUM, x, y); }
inline Tensor pow(Operand x, Operand y) { return detail::binary(TW_BINARY_POW, x, y); }
inline Tensor less(Operand x, Operand y) { return detail::binary(TW_BINARY_LESS, x, y); }
inline Tensor equal(Operand x, Operand y) { return detail::binary(TW_BINARY_EQUAL, x, y); }
inline Tensor cast(Tensor x, uint32_t dtype) { return detail::derive(tw_cast, x, dtype); }

inline Tensor matmul(Tensor x, Tensor y) { return detail::derive(tw_matmul, x, y); }
inline Tensor linear(Tensor x, Tensor weight, Tensor bias) {
  return detail::derive(tw_linear, x, weight, bias);
}
inline Tensor softmax(Tensor x, float scale = 1) {
  return detail::derive(tw_softmax, x, scale, false);
}
inline Tensor causal_softmax(Tensor x, float scale = 1) {
  return detail::derive(tw_softmax, x, scale, true);
}
inline Tensor layer_norm(Tensor x, Tensor weight, Tensor bias, float epsilon) {
  return detail::derive(tw_layer_norm, x, weight, bias, epsilon);
}
inline Tensor rms_norm(Tensor x, Tensor weight, float epsilon) {
  return detail::derive(tw_rms_norm, x, weight, epsilon);
}
inline Tensor rope(Tensor x, float base, Size position) {
  return detail::derive(tw_rope, x, base, position, false);
}
inline Tensor rope_interleaved(Tensor x, float base, Size position) {
  return detail::derive(tw_rope, x, base, position, true);
}

inline Tensor reduce(uint32_t reduction, Tensor x, size_t axis) {
  return detail::record(x.flow(), tw_reduce, reduction, x, axis);
}
inline Tensor sum(Tensor x, size_t axis) { return reduce(TW_REDUCE_SUM, std::move(x), axis); }
inline Tensor mean(Tensor x, size_t axis) { return reduce(TW_REDUCE_MEAN, std::move(x), axis); }
inline Tensor max(Tensor x, size_t axis) { return reduce(TW_REDUCE_MAX, std::move(x), axis); }
inline Tensor argmax(Tensor x, size_t axis) { return reduce(TW_REDUCE_ARGMAX, std::move(x), axis); }

inline Tensor gather(Tensor x, size_t axis, Tensor indices) {
  return detail::derive(tw_gather, x, axis, indices);
}
inline Tensor concat(size_t axis, std::vector<Tensor> parts) {
  Tensor whole = detail::record(detail::flow_of(parts), tw_concat, axis,
                                detail::handles_of(parts).data(), parts.size());
  detail::spend(parts);
  return whole;
}
inline Tensor write(Tensor x, size_t axis, Size start, Tensor part) {
  return detail::derive(tw_write, x, axis, start, part);
}
// An op in WGSL, with a workgroup of `lanes` for each row unless that is zero.
inline Tensor wgsl(const std::string& name, const std::string& source, std::vector<Tensor> inputs,
                   const Shape& shape, uint32_t lanes = 0) {
  Tensor made = detail::record(detail::flow_of(inputs), tw_wgsl, name.c_str(), source.c_str(),
                               lanes, detail::handles_of(inputs).data(), inputs.size(), &shape);
  detail::spend(inputs);
  return made;
}

inline Tensor reshape(Tensor x, const std::vector<Size>& sizes) {
  return detail::resized(tw_reshape, x, sizes);
}
inline Tensor broadcast(Tensor x, const std::vector<Size>& sizes) {
  return detail::resized(tw_broadcast, x, sizes);
}
inline Tensor permute(Tensor x, const std::vector<size_t>& axes) {
  return detail::derive(tw_permute, x, axes.data(), axes.size());
}
inline Tensor transpose(Tensor x) { return detail::derive(tw_transpose, x); }
inline Tensor slice(Tensor x, size_t axis, Size start, Size length) {
  return detail::derive(tw_slice, x, axis, start, length);
}

// What one step of a graph did. It has a result only in a debug run.
struct Step {
  std::string name, ops;
  Meta meta;
  std::chrono::nanoseconds time;
  Tensor result;
};

// A compiled graph. One that outlives its flow is stale, and harmless.
class Graph : public detail::Owner<detail::release_graph, tw_flow> {
 public:
  // What the first run reads, and what each run makes of it for the next.
  struct State {
    Tensor first, next;
  };
  using Parameters = std::initializer_list<uint32_t>;

  using Owner::Owner;

  // `flags` are TW_NO_FUSION and TW_NO_REUSE.
  static Graph compile(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                       const std::vector<State>& states = {}, uint32_t flags = 0) {
    auto taken = detail::handles_of(inputs), given = detail::handles_of(outputs);
    std::vector<tw_state> kept;
    for (const State& it : states) kept.push_back({it.first.handle(), it.next.handle()});
    tw_graph_config config{sizeof config, taken.data(), taken.size(),
                           given.data(),  given.size(), kept.data(),
                           kept.size(),   flags,        0};
    tw_flow flow = states.empty() ? detail::flow_of(outputs) : states[0].next.flow();
    return Graph(detail::get<tw_graph>(tw_graph_compile, flow, &config), flow);
  }

  // `auto [y, z] = graph.run<2>({position, length}, x)`. It allocates nothing.
  template <size_t count, class... Inputs>
  std::array<Tensor, count> run(Parameters parameters, Inputs... inputs) {
    std::array<tw_tensor, sizeof...(Inputs)> taken{inputs.handle()...};
    std::array<tw_tensor, count> made;
    check(tw_graph_run(flow(), handle_, taken.data(), taken.size(), parameters.begin(),
                       parameters.size(), made.data(), count));
    (inputs.release(), ...);
    return detail::own(made, flow());
  }
  // The same with counts that are known only at run time.
  std::vector<Tensor> run(const std::vector<uint32_t>& parameters, std::vector<Tensor> inputs) {
    std::vector<tw_tensor> made(plan().outputs);
    std::vector<Tensor> outputs(made.size());
    check(tw_graph_run(flow(), handle_, detail::handles_of(inputs).data(), inputs.size(),
                       parameters.data(), parameters.size(), made.data(), made.size()));
    detail::spend(inputs);
    for (size_t at = 0; at < made.size(); ++at) outputs[at] = Tensor(made[at], flow());
    return outputs;
  }

  Tensor state(size_t index) { return detail::record(flow(), tw_graph_state, handle_, index); }
  void restart(std::vector<Tensor> states) {
    check(tw_graph_restart(flow(), handle_, detail::handles_of(states).data(), states.size()));
    detail::spend(states);
  }

  tw_plan plan() const { return detail::report<tw_plan>(tw_graph_plan, flow(), handle_); }
  std::string draw() const { return drawing(false); }
  std::string draw_plan() const { return drawing(true); }
  std::vector<Step> debug(Parameters parameters, const std::vector<Tensor>& inputs) const {
    return inspect(TW_DEBUG, parameters, inputs);
  }
  std::vector<Step> profile(Parameters parameters, const std::vector<Tensor>& inputs) const {
    return inspect(0, parameters, inputs);
  }

 private:
  tw_flow flow() const { return std::get<0>(context_); }

  std::string drawing(bool is_planned) const {
    return detail::get<const char*>(tw_graph_draw, flow(), handle_, is_planned);
  }

  std::vector<Step> inspect(uint32_t flags, Parameters parameters,
                            const std::vector<Tensor>& inputs) const {
    std::vector<Step> steps;
    auto keep = [&](const tw_step& it) {
      steps.push_back({it.name, it.ops, it.meta, std::chrono::nanoseconds(it.nanoseconds),
                       it.result ? detail::record(flow(), tw_tensor_retain, it.result) : Tensor()});
    };
    auto visit = [](void* it, const tw_step* step) noexcept {
      (*static_cast<decltype(keep)*>(it))(*step);
    };
    check(tw_graph_inspect(flow(), handle_, flags, detail::handles_of(inputs).data(), inputs.size(),
                           parameters.begin(), parameters.size(), visit, &keep));
    return steps;
  }
};

}  // namespace tensorway

#endif  // TENSORWAY_GRAPH_HPP
