// The back end that works everywhere: Asio's epoll reactor, with its timers and signals.
#include <boost/asio/bind_allocator.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>

#include <memory_resource>

#include "net/reactor_socket.hpp"

namespace pgdyno::net {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;

// Asio recycles only two handlers a thread by itself. With this, no wait allocates once as many have been pending.
class HandlerMemory final : public std::pmr::memory_resource {
 private:
  static constexpr std::size_t block_size = 192;

  struct Free {
    Free* next;
  };

  void* do_allocate(std::size_t size, std::size_t /*alignment*/) override {
    if (size > block_size) throw std::bad_alloc();
    return free_ != nullptr ? std::exchange(free_, free_->next) : blocks_.allocate(block_size);
  }
  void do_deallocate(void* block, std::size_t /*size*/, std::size_t /*alignment*/) override {
    free_ = new (block) Free{free_};
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  std::pmr::monotonic_buffer_resource blocks_;
  Free* free_ = nullptr;
};

struct Reactor {
  template <class Handler>
  auto pooled(Handler handler) {
    return asio::bind_allocator(std::pmr::polymorphic_allocator<std::byte>(&memory), std::move(handler));
  }

  HandlerMemory memory;
  asio::io_context context{BOOST_ASIO_CONCURRENCY_HINT_UNSAFE};
  asio::executor_work_guard<asio::io_context::executor_type> work{context.get_executor()};
};

class AsioTimer final : public TimerState {
 public:
  AsioTimer(Reactor& reactor, std::function<void()> on_expiry)
      : reactor_(reactor), timer_(reactor.context), on_expiry_(std::move(on_expiry)) {}

  void set(Time when) override {
    timer_.expires_at(when);
    timer_.async_wait(reactor_.pooled([self = Hold(this), generation = ++generation_](error_code) {
      if (self->generation_ == generation) self->on_expiry_();
    }));
  }

  void cancel() override {
    ++generation_;
    error_code ignored;
    timer_.cancel(ignored);
  }

 private:
  Reactor& reactor_;
  asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, asio::io_context::executor_type> timer_;
  std::function<void()> on_expiry_;
  // Asio cannot recall a handler that is already due, so a stale one is recognised by this.
  std::uint64_t generation_ = 0;
};

class AsioWatch final : public WatchState {
 public:
  AsioWatch(Reactor& reactor, int descriptor, std::function<void(Watch::Event)> on_event)
      : reactor_(reactor), descriptor_(reactor.context, descriptor), on_event_(std::move(on_event)) {}

  void want(Watch::Event event) override {
    const auto index = static_cast<std::size_t>(event);
    if (std::exchange(waiting_[index], true)) return;
    using Base = asio::posix::descriptor_base;
    descriptor_.async_wait(event == Watch::Event::readable ? Base::wait_read : Base::wait_write,
                           reactor_.pooled([self = Hold(this), event, index](error_code) {
                             self->waiting_[index] = false;
                             if (!self->abandoned()) self->on_event_(event);
                           }));
  }

  void cancel() override { descriptor_.release(); }

 private:
  Reactor& reactor_;
  asio::posix::basic_stream_descriptor<asio::io_context::executor_type> descriptor_;
  std::function<void(Watch::Event)> on_event_;
  std::array<bool, 2> waiting_{};
};

class AsioSignals final : public Waiter {
 public:
  AsioSignals(Reactor& reactor, std::initializer_list<int> numbers, std::function<void(int)> on_signal)
      : signals_(reactor.context), on_signal_(std::move(on_signal)) {
    for (const int number : numbers) signals_.add(number);
    wait();
  }

  void cancel() override {
    error_code error;
    error = signals_.clear(error);
    error = signals_.cancel(error);
  }

 private:
  void wait() {
    signals_.async_wait([self = Hold(this)](error_code error, int number) {
      if (error || self->abandoned()) return;
      self->wait();
      self->on_signal_(number);
    });
  }

  asio::signal_set signals_;
  std::function<void(int)> on_signal_;
};

class AsioBackend final : public Backend {
 public:
  explicit AsioBackend(Loop& loop) : loop_(loop) {}

  void run_until(const std::function<bool()>& done) override {
    while (!done()) reactor_.context.run_one();
  }

  SocketPtr adopt(Descriptor socket, Socket::Handler& handler) override {
    return make_reactor_socket(loop_, buffers_, std::move(socket), handler);
  }
  TimerState* make_timer(std::function<void()> on_expiry) override {
    return new AsioTimer(reactor_, std::move(on_expiry));
  }
  WatchState* make_watch(int descriptor, std::function<void(Watch::Event)> on_event) override {
    return new AsioWatch(reactor_, descriptor, std::move(on_event));
  }
  Waiter* catch_signals(std::initializer_list<int> numbers, std::function<void(int)> on_signal) override {
    return new AsioSignals(reactor_, numbers, std::move(on_signal));
  }

 private:
  Loop& loop_;
  Reactor reactor_;
  ReactorBuffers buffers_;
};

}  // namespace

std::unique_ptr<Backend> make_asio_backend(Loop& loop) { return std::make_unique<AsioBackend>(loop); }

}  // namespace pgdyno::net
