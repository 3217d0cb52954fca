#include "net/ring.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <system_error>
#include <utility>

namespace pgdyno::net {
namespace {

constexpr unsigned submission_entries = 256;
constexpr unsigned completion_entries = 4096;

constexpr unsigned buffer_memory = 8U << 20U;
constexpr unsigned buffer_step = 256U << 10U;
constexpr unsigned packed_size = 64U << 10U;
// Sooner or later every separate buffer gets a large read and stays resident, so they are the size of the server's
// writes.
constexpr unsigned separate_size = 8U << 10U;
constexpr unsigned max_buffers = buffer_memory / separate_size;
// The list of buffers comes first.
constexpr std::size_t list_size = max_buffers * sizeof(io_uring_buf);
constexpr std::size_t memory_size = list_size + buffer_memory;

// No owner has these.
constexpr std::uint64_t unheeded = 0;
constexpr std::uint64_t wake_up = 1;
constexpr std::uint64_t kind_mask = 3;

std::uint64_t encode(Ring::Tag tag) { return reinterpret_cast<std::uintptr_t>(tag.owner) | tag.kind; }

bool has_bytes(const io_uring_cqe& entry) { return (entry.flags & IORING_CQE_F_BUFFER) != 0 && entry.res > 0; }

void check(int result, const char* call) {
  if (result < 0) throw std::system_error(-result, std::generic_category(), call);
}

void check_enter(int result) {
  // After these, the requests stay queued for the next call.
  if (result != -EINTR && result != -EAGAIN && result != -EBUSY) check(result, "io_uring_enter");
}

}  // namespace

void Ring::Unmap::operator()(char* memory) const { ::munmap(memory, memory_size); }

Ring::Ring(Buffers wanted) {
  void* memory = ::mmap(nullptr, memory_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  check(memory == MAP_FAILED ? -errno : 0, "mmap");
  memory_.reset(static_cast<char*>(memory));
  ::madvise(memory, memory_size, MADV_NOHUGEPAGE);  // Little of it is ever touched.
  filled_.reserve(max_buffers);
  used_up_.reserve(max_buffers);
  joined_.reserve(std::size_t{2} * packed_size);

  io_uring_params parameters{};
  parameters.flags =
      IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_SUBMIT_ALL | IORING_SETUP_CQSIZE;
  parameters.cq_entries = completion_entries;
  check(io_uring_queue_init_params(submission_entries, &ring_, &parameters), "io_uring_setup");

  packed_ = wanted == Buffers::packed && register_buffers(Buffers::packed) == 0;
  const int result = packed_ ? 0 : register_buffers(Buffers::separate);
  if (result < 0) io_uring_queue_exit(&ring_);
  check(result, "io_uring_register");
  buffer_size_ = packed_ ? packed_size : separate_size;
  add_buffers(0);
}

Ring::~Ring() {
  io_uring_unregister_buf_ring(&ring_, 0);
  io_uring_queue_exit(&ring_);
}

int Ring::register_buffers(Buffers kind) {
  io_uring_buf_reg registration{};
  registration.ring_addr = reinterpret_cast<std::uintptr_t>(memory_.get());
  registration.ring_entries = max_buffers;
  // IOU_PBUF_RING_INC. The field of flags follows the group's number, and older headers call it padding.
  const std::uint16_t flags = kind == Buffers::packed ? 2 : 0;
  std::memcpy(reinterpret_cast<char*>(&registration) + offsetof(io_uring_buf_reg, bgid) + 2, &flags, sizeof flags);
  return io_uring_register_buf_ring(&ring_, &registration, 0);
}

void Ring::receive(int socket, bool repeatedly, Tag tag) {
  io_uring_sqe* request = entry();
  repeatedly ? io_uring_prep_recv_multishot(request, socket, nullptr, 0, 0)
             : io_uring_prep_recv(request, socket, nullptr, 0, 0);
  request->flags |= IOSQE_BUFFER_SELECT;
  request->buf_group = 0;
  request->user_data = encode(tag);
}

void Ring::poll(int descriptor, unsigned events, Tag tag) {
  io_uring_sqe* request = entry();
  io_uring_prep_poll_add(request, descriptor, events);
  request->user_data = encode(tag);
}

void Ring::send(int socket, Bytes bytes, Tag tag) {
  io_uring_sqe* request = entry();
  io_uring_prep_send(request, socket, bytes.data(), std::min<std::size_t>(bytes.size(), 1U << 30U), MSG_NOSIGNAL);
  request->user_data = encode(tag);
}

void Ring::cancel(Tag tag) {
  io_uring_sqe* request = entry();
  io_uring_prep_cancel64(request, encode(tag), 0);
  request->user_data = unheeded;
}

// One standing timeout, since a timeout on each wait would set the hardware's timer twice for every message.
void Ring::wake_by(Time time) {
  if (wake_time_ && *wake_time_ <= time) return;
  io_uring_sqe* request = entry();
  const Duration since_boot = std::max(time.time_since_epoch(), Duration::zero());
  wake_spec_ = {since_boot / 1s, (since_boot % 1s).count()};
  if (std::exchange(wake_time_, time)) {
    // If it has fired meanwhile, this fails, and its completion is the wake-up.
    io_uring_prep_timeout_update(request, &wake_spec_, wake_up, IORING_TIMEOUT_ABS);
    request->flags |= IOSQE_CQE_SKIP_SUCCESS;
    request->user_data = unheeded;
  } else {
    io_uring_prep_timeout(request, &wake_spec_, 0, IORING_TIMEOUT_ABS);
    request->user_data = wake_up;
  }
}

void Ring::submit() { check_enter(io_uring_submit(&ring_)); }

void Ring::wait() {
  if (peek() != nullptr) return submit();
  check_enter(io_uring_submit_and_wait(&ring_, 1));
}

const io_uring_cqe* Ring::peek() const {
  return io_uring_cq_ready(&ring_) == 0 ? nullptr : &ring_.cq.cqes[*ring_.cq.khead & ring_.cq.ring_mask];
}

void Ring::dispatch(int limit) {
  for (; limit > 0 && peek() != nullptr; --limit) {
    io_uring_cqe entry = *peek();
    io_uring_cq_advance(&ring_, 1);
    if (entry.user_data == wake_up) wake_time_.reset();
    if (entry.user_data <= wake_up) continue;
    Bytes received = take(entry);
    // A read that the end of a packed buffer cut short is made whole, since times are divided read by read.
    const io_uring_cqe* rest = packed_ && !used_up_.empty() ? peek() : nullptr;
    if (rest != nullptr && rest->user_data == entry.user_data && has_bytes(*rest)) {
      entry = *rest;
      io_uring_cq_advance(&ring_, 1);
      received = join(received, take(entry));
    }
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel hands back the tag that was made from this pointer.
    auto* owner = reinterpret_cast<Owner*>(entry.user_data & ~kind_mask);
    owner->complete({static_cast<unsigned>(entry.user_data & kind_mask), entry.res,
                     (entry.flags & IORING_CQE_F_MORE) != 0, received});
    for (const unsigned id : used_up_) provide(id);
    used_up_.clear();
  }
}

Bytes Ring::take(const io_uring_cqe& receive) {
  if (!has_bytes(receive)) {
    if (!packed_ && (receive.flags & IORING_CQE_F_BUFFER) != 0) provide(receive.flags >> IORING_CQE_BUFFER_SHIFT);
    return {};
  }
  const unsigned id = receive.flags >> IORING_CQE_BUFFER_SHIFT;
  const Bytes bytes(memory_.get() + list_size + std::size_t{id} * buffer_size_ + filled_[id], receive.res);
  filled_[id] += receive.res;
  if (!packed_ || filled_[id] == buffer_size_) used_up_.push_back(id);
  return bytes;
}

Bytes Ring::join(Bytes first, Bytes second) {
  if (first.data() + first.size() == second.data()) return {first.data(), first.size() + second.size()};
  return joined_.assign(first).append(second);
}

void Ring::add_buffers(std::size_t sockets) {
  const std::size_t bytes =
      std::min<std::size_t>({filled_.size() * buffer_size_ + buffer_step,
                             std::size_t{2} * buffer_step + sockets * separate_size, buffer_memory});
  while (filled_.size() < bytes / buffer_size_) {
    filled_.push_back(0);
    provide(static_cast<unsigned>(filled_.size() - 1));
  }
}

io_uring_sqe* Ring::entry() {
  io_uring_sqe* request = nullptr;
  while ((request = io_uring_get_sqe(&ring_)) == nullptr) submit();
  return request;
}

void Ring::provide(unsigned id) {
  auto* list = reinterpret_cast<io_uring_buf_ring*>(memory_.get());
  filled_[id] = 0;
  io_uring_buf_ring_add(list, memory_.get() + list_size + std::size_t{id} * buffer_size_, buffer_size_,
                        static_cast<unsigned short>(id), max_buffers - 1, 0);
  io_uring_buf_ring_advance(list, 1);
}

}  // namespace pgdyno::net
