#include "base/file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"

namespace pgdyno {
namespace {

namespace fs = std::filesystem;

Error write_error(std::string_view path, int number) {
  const bool full = number == ENOSPC || number == EDQUOT || number == EFBIG;
  return Error(fmt::format("cannot write \"{}\": {}", printable(path), errno_text(number)),
               full ? "Free some space, or choose another place." : "Check that its folder exists and is writable.");
}

// Renaming over /dev/stdout or a pipe would replace it instead of writing to it.
bool is_stream(const std::string& path) {
  std::error_code ignored;
  return path == "/dev/stdout" || path == "/dev/stderr" || path.starts_with("/dev/fd/") || fs::is_other(path, ignored);
}

// A file beside its destination that disappears unless it is committed.
class Draft {
 public:
  explicit Draft(const std::string& path) : path_(path) {
    std::error_code error;
    if (fs::is_directory(path, error)) throw write_error(path, EISDIR);
    destination_ = fs::weakly_canonical(path, error);  // Write through a symbolic link, not over it.
    if (error || path.empty()) throw write_error(path, error ? error.value() : ENOENT);
    draft_ = destination_.parent_path() / fmt::format(".pgdyno-{}.tmp", ::gettid());
    ::unlink(draft_.c_str());
    file_ = Descriptor(::open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!file_) throw write_error(path, errno);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { ::unlink(draft_.c_str()); }

  void commit(std::string_view content) {
    write_all(file_.get(), content, path_);
    if (::fsync(file_.get()) != 0 || ::rename(draft_.c_str(), destination_.c_str()) != 0) {
      throw write_error(path_, errno);
    }
  }

 private:
  std::string path_;
  fs::path destination_;
  fs::path draft_;
  Descriptor file_;
};

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

void write_all(int descriptor, std::string_view bytes, std::string_view path) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) throw write_error(path, errno);
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

void check_writable(const std::string& path) {
  if (!is_stream(path)) const Draft draft(path);
}

void write_whole_file(const std::string& path, std::string_view content) {
  if (!is_stream(path)) return Draft(path).commit(content);
  const Descriptor file(::open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (!file) throw write_error(path, errno);
  write_all(file.get(), content, path);
}

std::uint64_t raise_descriptor_limit(std::uint64_t wanted) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{std::min<rlim_t>(wanted, limit.rlim_max), limit.rlim_max};
  if (raised.rlim_cur > limit.rlim_cur && ::setrlimit(RLIMIT_NOFILE, &raised) == 0) return raised.rlim_cur;
  return limit.rlim_cur;
}

}  // namespace pgdyno
