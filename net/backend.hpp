// What a Loop asks of a back end, and the send buffers that both back ends share out.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "net/loop.hpp"

namespace pgdyno::net {

// The state of a Timer, Watch or Signals. It outlives its owner until nothing that is pending names it.
class Waiter {
 public:
  Waiter() = default;
  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;

  // The owner's last call.
  void abandon() {
    abandoned_ = true;
    cancel();
    release();
  }
  bool abandoned() const { return abandoned_; }
  virtual void cancel() = 0;

  void hold() { ++holds_; }
  void release() {
    if (--holds_ == 0) delete this;
  }

 protected:
  virtual ~Waiter() = default;

 private:
  int holds_ = 1;
  bool abandoned_ = false;
};

template <class State>
class Hold {
 public:
  explicit Hold(State* state) : state_(state) { state_->hold(); }
  Hold(Hold&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
  ~Hold() {
    if (state_ != nullptr) state_->release();
  }
  State* operator->() const { return state_; }

 private:
  State* state_;
};

class TimerState : public Waiter {
 public:
  virtual void set(Time when) = 0;
};

class WatchState : public Waiter {
 public:
  virtual void want(Watch::Event event) = 0;
};

class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual void run_until(const std::function<bool()>& done) = 0;
  virtual SocketPtr adopt(Descriptor socket, Socket::Handler& handler) = 0;
  virtual TimerState* make_timer(std::function<void()> on_expiry) = 0;
  virtual WatchState* make_watch(int descriptor, std::function<void(Watch::Event)> on_event) = 0;
  virtual Waiter* catch_signals(std::initializer_list<int> numbers, std::function<void(int)> on_signal) = 0;
};

std::unique_ptr<Backend> make_asio_backend(Loop& loop);
std::unique_ptr<Backend> make_uring_backend();

// Why the io_uring back end cannot work in this process, or an empty string.
std::string probe_uring();

// A socket holds a buffer only while it has bytes to write, so idle connections cost none and busy ones allocate none.
class BufferPool {
 public:
  BufferPool() { spare_.reserve(max_buffers); }  // Untouched, this takes no memory.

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
  static constexpr std::size_t min_capacity = 256;
  static constexpr std::size_t max_buffers = 16384;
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
