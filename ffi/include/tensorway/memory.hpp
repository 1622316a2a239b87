// Part of tensorway.hpp: mappable and GPU memory, layouts, tensors and pools.
#ifndef TENSORWAY_MEMORY_HPP
#define TENSORWAY_MEMORY_HPP

#include <memory>

#include "base.hpp"

namespace tensorway {

// Zeroed elements that peers on this host can map.
template <class T>
class Mappable {
  static_assert(std::is_trivially_copyable_v<T>, "only plain elements can be moved");

 public:
  Mappable() = default;
  explicit Mappable(size_t size)
      : data_(static_cast<T*>(detail::get<void*>(
            tw_mappable_allocate, size <= SIZE_MAX / sizeof(T) ? size * sizeof(T) : SIZE_MAX))),
        size_(size) {}

  T* data() const noexcept { return data_.get(); }
  size_t size() const noexcept { return data_ ? size_ : 0; }
  T* begin() const noexcept { return data(); }
  T* end() const noexcept { return data() + size(); }
  T& operator[](size_t index) const noexcept { return data()[index]; }

 private:
  struct Free {
    void operator()(T* data) const noexcept { tw_mappable_free(data); }
  };
  std::unique_ptr<T, Free> data_;
  size_t size_ = 0;
};

// A container's elements, for a layout to lie in. Those of a const one are only sent from.
template <class Range>
tw_memory memory_of(Range& range) {
  using Element = std::remove_pointer_t<decltype(std::data(range))>;
  return {const_cast<std::remove_const_t<Element>*>(std::data(range)), detail::bytes_of(range),
          sizeof(Element), std::is_const_v<Element> ? TW_READ_ONLY : 0u, nullptr};
}

// Elements in an NVIDIA GPU's memory, and the stream that works on them. Const ones are only sent
// from.
struct CudaSpan : tw_memory {
  template <class T>
  CudaSpan(T* first, size_t count, tw_cuda_stream on = nullptr)
      : tw_memory{const_cast<std::remove_const_t<T>*>(first),
                  count <= SIZE_MAX / sizeof(T) ? count * sizeof(T) : SIZE_MAX, sizeof(T),
                  TW_CUDA | (std::is_const_v<T> ? TW_READ_ONLY : 0u), on} {}
};

// A layout, a lease or a tensor. Its requests and exported tensors keep it alive.
class Buffer : public detail::Owner<tw_buffer_release> {
 public:
  using Owner::Owner;

  static Buffer whole(const tw_memory& memory) { return make(tw_buffer_whole, &memory); }
  static Buffer strided(const tw_memory& memory, size_t offset, const std::vector<size_t>& shape,
                        const std::vector<ptrdiff_t>& strides) {
    if (shape.size() != strides.size())
      throw std::invalid_argument("each dimension needs a stride");
    return make(tw_buffer_strided, &memory, offset, shape.size(), shape.data(), strides.data());
  }
  static Buffer runs(const tw_memory& memory, const std::vector<tw_run>& list) {
    return make(tw_buffer_runs, &memory, list.data(), list.size());
  }
  static Buffer pages(const std::vector<tw_memory>& allocations, size_t page_elements,
                      const std::vector<uint64_t>& list, tw_run slice) {
    return make(tw_buffer_pages, allocations.data(), allocations.size(), page_elements, list.data(),
                list.size(), slice);
  }
  static Buffer tensor(uint32_t dtype, const std::vector<uint64_t>& shape) {
    return make(tw_buffer_new_tensor, dtype, shape.size(), shape.data());
  }
  // Takes the tensor over, unless this throws.
  static Buffer from_dlpack(DLManagedTensorVersioned* given) {
    return make(tw_buffer_from_dlpack, given);
  }
  static Buffer from_dlpack(DLManagedTensor* given) {
    return make(tw_buffer_from_legacy_dlpack, given);
  }

  // The same GPU memory, for requests that follow another stream.
  Buffer on_stream(tw_cuda_stream stream) const { return make(tw_buffer_on_stream, handle_, stream); }

  // The caller runs the result's deleter.
  [[nodiscard]] DLManagedTensorVersioned* to_dlpack() const {
    return detail::get<DLManagedTensorVersioned*>(tw_buffer_to_dlpack, handle_);
  }
  [[nodiscard]] DLManagedTensor* to_legacy_dlpack() const {
    return detail::get<DLManagedTensor*>(tw_buffer_to_legacy_dlpack, handle_);
  }

 private:
  template <class Function, class... Arguments>
  static Buffer make(Function function, Arguments... arguments) {
    return Buffer(detail::get<tw_buffer>(function, arguments...));
  }
};

// Some of a pool's pages, in every layer.
class Lease : public Buffer {
 public:
  using Buffer::Buffer;

  std::vector<uint64_t> pages() const {
    return detail::list<uint64_t>(tw_lease_list_pages, handle_);
  }
  void* page(size_t layer, size_t index) const {
    return detail::get<void*>(tw_lease_page, handle_, layer, index);
  }
};

// Mappable or GPU memory in layers of equal pages. Its leases keep it alive.
class Pool : public detail::Owner<tw_pool_release> {
 public:
  using Owner::Owner;
  Pool(size_t layers, size_t pages, size_t page_bytes)
      : Owner(detail::get<tw_pool>(tw_pool_new, layers, pages, page_bytes)) {}
  Pool(const std::vector<tw_memory>& gpu_layers, size_t page_elements)
      : Owner(detail::get<tw_pool>(tw_pool_on_cuda, gpu_layers.data(), gpu_layers.size(),
                                   page_elements)) {}

  size_t free_pages() const { return detail::get<size_t>(tw_pool_free_pages, handle_); }
  Lease lease(size_t count) const {
    return Lease(detail::get<tw_buffer>(tw_pool_lease, handle_, count));
  }
  Lease lease_pages(const std::vector<uint64_t>& pages) const {
    return Lease(detail::get<tw_buffer>(tw_pool_lease_pages, handle_, pages.data(), pages.size()));
  }
};

}  // namespace tensorway

#endif  // TENSORWAY_MEMORY_HPP
