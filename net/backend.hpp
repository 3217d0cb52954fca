// What a Loop asks of a socket back end, and the send buffers that both back ends share out.
#pragma once

#include <string>
#include <vector>

#include "net/loop.hpp"

namespace pgdyno::net {

class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual SocketPtr adopt(Descriptor socket, Socket::Handler& handler) = 0;
  // Runs after each of the loop's handlers.
  virtual void before_wait() {}
};

std::unique_ptr<Backend> make_reactor_backend(Loop& loop);
std::unique_ptr<Backend> make_uring_backend(Loop& loop);

// Why the io_uring back end cannot work in this process, or an empty string.
std::string probe_uring();

// A socket holds a buffer only while it has bytes to write, so idle connections cost none and busy ones allocate none.
class BufferPool {
 public:
  BufferPool() { spare_.reserve(max_buffers); }

  void append(std::string& buffer, Bytes bytes) {
    if (buffer.capacity() < min_capacity) take(buffer);
    buffer.append(bytes);
  }

  void give_back(std::string& buffer) {
    buffer.clear();
    if (buffer.capacity() < min_capacity) return;
    std::string freed = std::exchange(buffer, std::string());
    if (spare_.size() == max_buffers || spare_bytes_ + freed.capacity() > max_bytes) return;
    spare_bytes_ += freed.capacity();
    spare_.push_back(std::move(freed));
  }

 private:
  static constexpr std::size_t min_capacity = 1024;
  static constexpr std::size_t max_buffers = 1024;
  static constexpr std::size_t max_bytes = std::size_t{8} << 20U;

  void take(std::string& buffer) {
    if (spare_.empty()) return buffer.reserve(min_capacity);
    buffer.swap(spare_.back());
    spare_.pop_back();
    spare_bytes_ -= buffer.capacity();
  }

  std::vector<std::string> spare_;
  std::size_t spare_bytes_ = 0;
};

}  // namespace pgdyno::net
