// The back end that batches: one system call submits a turn's sends and waits for sockets, watches and timers alike.
#include <boost/intrusive/set.hpp>
#include <poll.h>
#include <sys/socket.h>

#include <cstdlib>

#include "base/error.hpp"
#include "net/uring_socket.hpp"

namespace pgdyno::net {
namespace {

// A send waits for at most this many other completions, or timers.
constexpr int batch_size = 64;

class UringTimer;
using Timers = boost::intrusive::multiset<UringTimer, boost::intrusive::base_hook<boost::intrusive::set_base_hook<>>>;

class UringTimer final : public TimerState, public boost::intrusive::set_base_hook<> {
 public:
  UringTimer(Timers& timers, std::function<void()> on_expiry) : timers_(timers), on_expiry_(std::move(on_expiry)) {}

  void set(Time when) override {
    cancel();
    when_ = when;
    // A schedule's times rise, so the end is the likely place.
    timers_.insert(timers_.end(), *this);
  }

  void cancel() override {
    if (is_linked()) timers_.erase(timers_.iterator_to(*this));
  }

  void expire() {
    cancel();
    Hold(this)->on_expiry_();
  }

  Time when() const { return when_; }
  bool operator<(const UringTimer& other) const { return when_ < other.when_; }

 private:
  Timers& timers_;
  std::function<void()> on_expiry_;
  Time when_;
};

class UringWatch final : public WatchState, private Ring::Owner {
 public:
  UringWatch(Ring& ring, std::size_t& pending, int descriptor, std::function<void(Watch::Event)> on_event)
      : ring_(ring), pending_(pending), descriptor_(descriptor), on_event_(std::move(on_event)) {}

  void want(Watch::Event event) override {
    const auto kind = static_cast<unsigned>(event);
    if (std::exchange(waiting_[kind], true)) return;
    ring_.poll(descriptor_, event == Watch::Event::readable ? POLLIN : POLLOUT, {this, kind});
    hold();
    ++pending_;
  }

  void cancel() override {
    for (const unsigned kind : {0U, 1U}) {
      if (waiting_[kind]) ring_.cancel({this, kind});
    }
  }

 private:
  void complete(const Ring::Completion& completion) override {
    const Hold self(this);
    release();
    --pending_;
    waiting_[completion.kind] = false;
    if (!abandoned()) on_event_(static_cast<Watch::Event>(completion.kind));
  }

  Ring& ring_;
  std::size_t& pending_;
  int descriptor_;
  std::function<void(Watch::Event)> on_event_;
  std::array<bool, 2> waiting_{};
};

// Lets the tests take the way of older kernels.
Ring::Buffers wanted_buffers() {
  return ::secure_getenv("PGDYNO_TEST_SEPARATE_BUFFERS") != nullptr ? Ring::Buffers::separate : Ring::Buffers::packed;
}

class UringBackend final : public Backend {
 public:
  UringBackend() = default;
  UringBackend(const UringBackend&) = delete;
  UringBackend& operator=(const UringBackend&) = delete;

  // The kernel may still be reading the buffers of closed sockets.
  ~UringBackend() override {
    try {
      const Time limit = Clock::now() + 1s;
      run_until([&] {
        ring_.wake_by(limit);
        return sockets_.size() + pending_watches_ == 0 || Clock::now() >= limit;
      });
    } catch (const std::exception&) {
      return;  // The ring has failed; closing it cancels what is left.
    }
  }

  void run_until(const std::function<bool()>& done) override {
    for (sockets_.flush(); !done(); sockets_.flush()) {
      const bool due = !timers_.empty() && timers_.begin()->when() <= Clock::now();
      if (!due && !timers_.empty()) ring_.wake_by(timers_.begin()->when());
      due ? ring_.submit() : ring_.wait();
      ring_.dispatch(batch_size);
      if (!timers_.empty()) expire_timers();
    }
    sockets_.flush();
    ring_.submit();
  }

  SocketPtr adopt(Descriptor socket, Socket::Handler& handler) override {
    return sockets_.adopt(std::move(socket), handler);
  }
  TimerState* make_timer(std::function<void()> on_expiry) override {
    return new UringTimer(timers_, std::move(on_expiry));
  }
  WatchState* make_watch(int descriptor, std::function<void(Watch::Event)> on_event) override {
    return new UringWatch(ring_, pending_watches_, descriptor, std::move(on_event));
  }
  Waiter* catch_signals(std::initializer_list<int> /*numbers*/, std::function<void(int)> /*on_signal*/) override {
    throw std::logic_error("only a loop on Asio takes signals");
  }

 private:
  void expire_timers() {
    const Time now = Clock::now();
    for (int i = 0; i < batch_size && !timers_.empty() && timers_.begin()->when() <= now; ++i)
      timers_.begin()->expire();
  }

  Ring ring_{wanted_buffers()};
  UringSockets sockets_{ring_};
  Timers timers_;
  std::size_t pending_watches_ = 0;
};

struct Probe final : Ring::Owner {
  void complete(const Ring::Completion& completion) override { works = completion.received == "x" && completion.more; }

  bool works = false;
};

}  // namespace

std::unique_ptr<Backend> make_uring_backend() { return std::make_unique<UringBackend>(); }

// Kernels differ in what they refuse and when, so the test is to move a byte the way that the back end does.
std::string probe_uring() {
  try {
    std::array<int, 2> pair{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.data()) != 0) return errno_text(errno);
    const Descriptor reader(pair[0]);
    const Descriptor writer(pair[1]);
    ::send(writer.get(), "x", 1, MSG_NOSIGNAL);
    Probe probe;
    Ring ring(wanted_buffers());
    ring.receive(reader.get(), true, {&probe});
    ring.wake_by(Clock::now() + 1s);
    ring.wait();
    ring.dispatch(1);
    return probe.works ? "" : "the kernel has no multishot receive";
  } catch (const std::system_error& error) {
    return error.what();
  }
}

}  // namespace pgdyno::net
