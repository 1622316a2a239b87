// Part of tensorway.hpp: links of the program's own.
#ifndef TENSORWAY_LINK_HPP
#define TENSORWAY_LINK_HPP

#include "../tensorway.h"

namespace tensorway {

// Endpoint::add_link takes one. tw_link_table says what each function does.
class Link {
 public:
  virtual ~Link() = default;

  virtual size_t frame_bytes_max() const noexcept = 0;
  virtual size_t small_bytes_max() const noexcept { return frame_bytes_max(); }
  virtual bool poll() noexcept { return false; }
  virtual bool next_ready(uint32_t& slot) noexcept = 0;
  virtual const void* peek(uint32_t slot, size_t& length) noexcept = 0;
  virtual void consume(uint32_t slot) noexcept = 0;
  virtual void* lend(uint32_t slot, size_t length) noexcept = 0;
  virtual void commit(uint32_t slot, size_t length) noexcept = 0;
  virtual bool is_flushed(uint32_t) noexcept { return true; }
  virtual void close(uint32_t slot) noexcept = 0;
  virtual bool next_closed(uint32_t& slot, uint32_t& cause) noexcept = 0;
  virtual int descriptor() noexcept { return -1; }
  virtual void prepare_sleep() noexcept {}

 private:
  friend class Endpoint;

  static Link* of(void* context) { return static_cast<Link*>(context); }

  tw_link_table table() {
    tw_link_table table{};
    table.struct_size = sizeof table;
    table.context = this;
    table.frame_bytes_max = frame_bytes_max();
    table.small_bytes_max = small_bytes_max();
    table.poll = [](void* it) { return of(it)->poll(); };
    table.next_ready = [](void* it, uint32_t* slot) { return of(it)->next_ready(*slot); };
    table.peek = [](void* it, uint32_t slot, size_t* length) {
      return of(it)->peek(slot, *length);
    };
    table.consume = [](void* it, uint32_t slot) { of(it)->consume(slot); };
    table.lend = [](void* it, uint32_t slot, size_t length) { return of(it)->lend(slot, length); };
    table.commit = [](void* it, uint32_t slot, size_t length) { of(it)->commit(slot, length); };
    table.is_flushed = [](void* it, uint32_t slot) { return of(it)->is_flushed(slot); };
    table.close = [](void* it, uint32_t slot) { of(it)->close(slot); };
    table.next_closed = [](void* it, uint32_t* slot, uint32_t* cause) {
      return of(it)->next_closed(*slot, *cause);
    };
    table.descriptor = [](void* it) { return of(it)->descriptor(); };
    table.prepare_sleep = [](void* it) { of(it)->prepare_sleep(); };
    table.destroy = [](void* it) { delete of(it); };
    return table;
  }
};

}  // namespace tensorway

#endif  // TENSORWAY_LINK_HPP
