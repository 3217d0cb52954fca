// Sockets on io_uring: one standing receive for each, and all the sends of a turn in one system call. The Asio loop
// watches the ring's descriptor.
#include <sys/socket.h>

#include "base/error.hpp"
#include "net/backend.hpp"
#include "net/ring.hpp"

namespace pgdyno::net {
namespace {

// A send waits for at most this many other completions, and timers for at most this many such batches.
constexpr int batch_size = 64;
constexpr int batches_per_turn = 8;

class UringSocket;

struct Shared {
  Ring ring;
  BufferPool pool;
  std::vector<UringSocket*> to_flush;
  std::size_t sockets = 0;
};

class UringSocket final : public Socket {
 public:
  UringSocket(Shared& shared, Descriptor socket, Handler& handler)
      : Socket(handler), shared_(shared), socket_(std::move(socket)) {
    if (++shared_.sockets > shared_.to_flush.capacity()) shared_.to_flush.reserve(2 * shared_.sockets);
    shared_.ring.await_hang_up(socket_.get(), tag() | hang_up_bit);
    schedule();
  }

  static void complete(const Ring::Completion& completion) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel hands back the tag that was made from this pointer.
    auto* socket = reinterpret_cast<UringSocket*>(completion.tag & ~(send_bit | hang_up_bit));
    if ((completion.tag & send_bit) != 0) {
      socket->on_sent(completion.result);
    } else if ((completion.tag & hang_up_bit) != 0) {
      socket->on_hang_up();
    } else {
      socket->on_received(completion);
    }
  }

  void send(Bytes bytes) override {
    if (broken_ || shut_down_ || bytes.empty()) return;
    shared_.pool.append(queued_, bytes);
    schedule();
  }

  std::size_t backlog() const override { return queued_.size() + in_flight_.size() - written_; }
  bool broken() const override { return broken_; }

  void shutdown() override {
    shut_down_ = true;
    if (backlog() == 0) ::shutdown(socket_.get(), SHUT_WR);
  }

  void set_paused(bool paused) override {
    if (std::exchange(paused_, paused) != paused) schedule();
  }

  // Brings the kernel's requests in line with what the owner wants. Only here is a socket freed, so no callback can
  // free one that is in use.
  void flush() {
    scheduled_ = false;
    const bool closed = handler() == nullptr;
    const bool wants_data = !closed && !paused_ && !ended_;
    if (wants_data && !receiving_) {
      repeating_ = !hung_up_;
      repeating_ ? shared_.ring.receive_repeatedly(socket_.get(), tag())
                 : shared_.ring.receive_once(socket_.get(), tag());
      receiving_ = true;
    } else if (receiving_ && (!wants_data || (hung_up_ && repeating_))) {
      shared_.ring.cancel(tag());
    }
    if (closed) return flush_closed();
    if (sending_ || backlog() == 0) return;
    if (in_flight_.empty()) in_flight_.swap(queued_);
    shared_.ring.send(socket_.get(), Bytes(in_flight_).substr(written_), tag() | send_bit);
    sending_ = true;
  }

 private:
  static constexpr std::uint64_t send_bit = 1;
  static constexpr std::uint64_t hang_up_bit = 2;

  std::uint64_t tag() const { return reinterpret_cast<std::uintptr_t>(this); }

  void schedule() {
    if (!std::exchange(scheduled_, true)) shared_.to_flush.push_back(this);
  }

  void close() override {
    forget_handler();
    schedule();
  }

  void flush_closed() {
    if (sending_) shared_.ring.cancel(tag() | send_bit);
    if (!hung_up_) shared_.ring.cancel(tag() | hang_up_bit);
    if (sending_ || receiving_ || !hung_up_) return;
    in_flight_.append(queued_);
    if (in_flight_.size() > written_) {
      ::send(socket_.get(), &in_flight_[written_], in_flight_.size() - written_, MSG_NOSIGNAL | MSG_DONTWAIT);
    }
    shared_.pool.give_back(in_flight_);
    shared_.pool.give_back(queued_);
    --shared_.sockets;
    delete this;
  }

  static bool is_transient(int result) { return result == -ECANCELED || result == -EAGAIN || result == -EINTR; }

  // A standing receive can miss an end that arrives together with the last bytes, and then waits for ever. So the end
  // is watched for separately, and what is left is read one request at a time.
  void on_hang_up() {
    hung_up_ = true;
    schedule();
  }

  void on_received(const Ring::Completion& completion) {
    const int result = completion.result;
    receiving_ = completion.more();
    // A cancel can miss a receive that is at work just then, so it is repeated for as long as bytes come.
    if (!receiving_ || paused_ || hung_up_ || handler() == nullptr) schedule();
    if (result > 0) {
      if (handler() != nullptr) handler()->on_data(shared_.ring.received(completion), Clock::now());
    } else if (result == -ENOBUFS) {
      shared_.ring.add_buffers(shared_.sockets);
    } else if (!is_transient(result)) {
      ended_ = true;
      if (handler() != nullptr) handler()->on_end(result == 0 ? "" : errno_text(-result));
    }
    shared_.ring.recycle(completion);
  }

  void on_sent(int result) {
    sending_ = false;
    if (result > 0) written_ += static_cast<std::size_t>(result);
    broken_ = result < 0 && !is_transient(result);
    if (broken_) shared_.pool.give_back(queued_);
    if (broken_ || written_ == in_flight_.size()) {
      shared_.pool.give_back(in_flight_);
      written_ = 0;
    }
    if (handler() == nullptr || backlog() > 0) return schedule();
    if (shut_down_) shutdown();
    handler()->on_drained();
  }

  Shared& shared_;
  Descriptor socket_;
  std::string in_flight_;  // The kernel reads this one, so it must not change.
  std::string queued_;
  std::size_t written_ = 0;
  bool scheduled_ = false;
  bool receiving_ = false;
  bool repeating_ = false;
  bool hung_up_ = false;  // Or the watch for it was cancelled.
  bool sending_ = false;
  bool paused_ = false;
  bool ended_ = false;
  bool broken_ = false;
  bool shut_down_ = false;
};

class UringBackend final : public Backend {
 public:
  explicit UringBackend(Loop& loop) : watch_(loop, shared_.ring.descriptor(), [](Watch::Event) {}) {}
  UringBackend(const UringBackend&) = delete;
  UringBackend& operator=(const UringBackend&) = delete;

  // The kernel may still be reading the buffers of closed sockets.
  ~UringBackend() override {
    try {
      Ring::Completion completion;
      for (flush(); shared_.sockets > 0 && shared_.ring.wait(completion, 1000); flush()) {
        if (completion.tag != 0) UringSocket::complete(completion);
      }
    } catch (const std::system_error&) {
      return;  // The ring has failed; closing it cancels what is left.
    }
  }

  SocketPtr adopt(Descriptor socket, Socket::Handler& handler) override {
    return SocketPtr(new UringSocket(shared_, std::move(socket), handler));
  }

  void before_wait() override {
    flush();
    for (int batch = 0; batch < batches_per_turn && complete_batch(); ++batch) flush();
    watch_.want(Watch::Event::readable);
  }

 private:
  bool complete_batch() {
    int count = 0;
    for (Ring::Completion completion; count < batch_size && shared_.ring.next(completion); ++count) {
      if (completion.tag != 0) UringSocket::complete(completion);
    }
    return count > 0;
  }

  void flush() {
    for (UringSocket* socket : shared_.to_flush) socket->flush();
    shared_.to_flush.clear();
    shared_.ring.submit();
  }

  Shared shared_;
  Watch watch_;
};

}  // namespace

std::unique_ptr<Backend> make_uring_backend(Loop& loop) { return std::make_unique<UringBackend>(loop); }

// Kernels differ in what they refuse and when, so the test is to move a byte the way that the back end does.
std::string probe_uring() {
  try {
    std::array<int, 2> pair{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.data()) != 0) return errno_text(errno);
    const Descriptor reader(pair[0]);
    const Descriptor writer(pair[1]);
    ::send(writer.get(), "x", 1, MSG_NOSIGNAL);
    Ring ring;
    ring.receive_repeatedly(reader.get(), 1);
    Ring::Completion completion;
    const bool works = ring.wait(completion, 1000) && completion.result == 1 && completion.more();
    return works ? "" : "the kernel has no multishot receive";
  } catch (const std::system_error& error) {
    return error.what();
  }
}

}  // namespace pgdyno::net
