#include "net/ring.hpp"

#include <poll.h>
#include <sys/mman.h>

#include <algorithm>
#include <system_error>

namespace pgdyno::net {
namespace {

constexpr unsigned submission_entries = 256;
constexpr unsigned completion_entries = 4096;
constexpr unsigned min_buffers = 64;
constexpr unsigned max_buffers = 1024;
// Sooner or later every buffer gets a large read and stays resident, so they are small: the size of the server's
// writes.
constexpr unsigned buffer_size = 8 << 10U;
// The list of buffers comes first.
constexpr std::size_t list_size = max_buffers * sizeof(io_uring_buf);
constexpr std::size_t memory_size = list_size + std::size_t{max_buffers} * buffer_size;

void check(int result, const char* call) {
  if (result < 0) throw std::system_error(-result, std::generic_category(), call);
}

}  // namespace

void Ring::Unmap::operator()(char* memory) const { ::munmap(memory, memory_size); }

Ring::Ring() {
  void* memory = ::mmap(nullptr, memory_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  check(memory == MAP_FAILED ? -errno : 0, "mmap");
  memory_.reset(static_cast<char*>(memory));
  ::madvise(memory, memory_size, MADV_NOHUGEPAGE);  // Most reads touch only a buffer's first page.

  io_uring_params parameters{};
  // Not DEFER_TASKRUN: the thread waits in epoll, where deferred work would not run.
  parameters.flags =
      IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_SUBMIT_ALL | IORING_SETUP_CQSIZE;
  parameters.cq_entries = completion_entries;
  check(io_uring_queue_init_params(submission_entries, &ring_, &parameters), "io_uring_setup");

  io_uring_buf_reg registration{};
  registration.ring_addr = reinterpret_cast<std::uintptr_t>(memory);
  registration.ring_entries = max_buffers;
  const int result = io_uring_register_buf_ring(&ring_, &registration, 0);
  if (result < 0) io_uring_queue_exit(&ring_);
  check(result, "io_uring_register");
  add_buffers(0);
}

Ring::~Ring() {
  io_uring_unregister_buf_ring(&ring_, 0);
  io_uring_queue_exit(&ring_);
}

void Ring::receive_repeatedly(int socket, std::uint64_t tag) {
  io_uring_sqe* request = entry();
  io_uring_prep_recv_multishot(request, socket, nullptr, 0, 0);
  request->flags |= IOSQE_BUFFER_SELECT;
  request->buf_group = 0;
  request->user_data = tag;
}

void Ring::receive_once(int socket, std::uint64_t tag) {
  io_uring_sqe* request = entry();
  io_uring_prep_recv(request, socket, nullptr, buffer_size, 0);
  request->flags |= IOSQE_BUFFER_SELECT;
  request->buf_group = 0;
  request->user_data = tag;
}

void Ring::await_hang_up(int socket, std::uint64_t tag) {
  io_uring_sqe* request = entry();
  io_uring_prep_poll_add(request, socket, POLLRDHUP);
  request->user_data = tag;
}

void Ring::send(int socket, Bytes bytes, std::uint64_t tag) {
  io_uring_sqe* request = entry();
  io_uring_prep_send(request, socket, bytes.data(), std::min<std::size_t>(bytes.size(), 1U << 30U), MSG_NOSIGNAL);
  request->user_data = tag;
}

void Ring::cancel(std::uint64_t tag) {
  io_uring_sqe* request = entry();
  io_uring_prep_cancel64(request, tag, 0);
  request->user_data = 0;
}

void Ring::submit() {
  const int result = io_uring_submit(&ring_);
  // After these, the requests stay queued for the next call.
  if (result != -EINTR && result != -EAGAIN && result != -EBUSY) check(result, "io_uring_enter");
}

bool Ring::next(Completion& completion) {
  if (io_uring_cq_ready(&ring_) == 0) return false;
  const io_uring_cqe& entry = ring_.cq.cqes[*ring_.cq.khead & ring_.cq.ring_mask];
  completion = {entry.user_data, entry.res, entry.flags};
  io_uring_cq_advance(&ring_, 1);
  return true;
}

bool Ring::wait(Completion& completion, int timeout_ms) {
  submit();
  __kernel_timespec timeout{timeout_ms / 1000, timeout_ms % 1000 * 1'000'000LL};
  io_uring_cqe* ignored = nullptr;
  while (io_uring_wait_cqe_timeout(&ring_, &ignored, &timeout) == -EINTR) {
  }
  return next(completion);
}

Bytes Ring::received(const Completion& completion) const {
  return {buffer(completion.flags >> IORING_CQE_BUFFER_SHIFT), static_cast<std::size_t>(completion.result)};
}

void Ring::recycle(const Completion& completion) {
  if ((completion.flags & IORING_CQE_F_BUFFER) != 0) provide(completion.flags >> IORING_CQE_BUFFER_SHIFT);
}

void Ring::add_buffers(std::size_t sockets) {
  const std::size_t wanted = std::min<std::size_t>({circulating_ + min_buffers, min_buffers + sockets, max_buffers});
  while (circulating_ < wanted) provide(circulating_++);
}

io_uring_sqe* Ring::entry() {
  io_uring_sqe* request = nullptr;
  while ((request = io_uring_get_sqe(&ring_)) == nullptr) submit();
  return request;
}

io_uring_buf_ring* Ring::buffer_ring() const { return reinterpret_cast<io_uring_buf_ring*>(memory_.get()); }
char* Ring::buffer(unsigned id) const { return memory_.get() + list_size + std::size_t{id} * buffer_size; }

void Ring::provide(unsigned id) {
  io_uring_buf_ring_add(buffer_ring(), buffer(id), buffer_size, static_cast<unsigned short>(id), max_buffers - 1, 0);
  io_uring_buf_ring_advance(buffer_ring(), 1);
}

}  // namespace pgdyno::net
