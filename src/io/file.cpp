#include "io/file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <ctime>
#include <random>
#include <system_error>

#include "base/check.hpp"

namespace tenslet::io {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to(const char* action, const std::string& name, int code = errno) {
  fail<FileError>("{}: cannot {} it: {}", name, action, std::generic_category().message(code));
}

void require_regular(const struct stat& status, const std::string& name) {
  require<FileError>(S_ISREG(status.st_mode), "{}: is {}", name,
                     S_ISDIR(status.st_mode) ? "a folder, not a file" : "not a regular file");
}

/// Where writing to `path` would land. The last link may dangle.
fs::path follow_links(const fs::path& path) {
  constexpr int max_links = 40;
  fs::path target = path;
  for (int links = 0; links < max_links; ++links) {
    std::error_code not_a_link;
    const fs::path next = fs::read_symlink(target, not_a_link);
    if (not_a_link) return target;
    target = target.parent_path() / next;
  }
  fail_to("write", path.string(), ELOOP);
}

constexpr std::string_view temporary_start = ".tenslet-";
constexpr std::string_view temporary_end = ".tmp";

/// How the names of this machine's temporary files start.
std::string own_start() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  const auto hash = static_cast<std::uint32_t>(std::hash<std::string_view>()(host.data()));
  return fmt::format("{}{:08x}-", temporary_start, hash);
}

/// A save locks its file before it writes to it, and the lock dies with its process. Another
/// machine's lock may not show through a shared file system, so such a file must be old as well.
void remove_if_abandoned(const fs::path& path, bool is_own) {
  constexpr std::time_t old_seconds = 3600;
  const Descriptor file(::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status {};
  if (::fstat(file.number(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  const bool is_old = std::time(nullptr) - status.st_mtime > old_seconds;
  if (!is_own && !is_old) return;
  const bool is_free = ::flock(file.number(), LOCK_EX | LOCK_NB) == 0;
  if (is_free || (is_old && errno != EWOULDBLOCK)) ::unlink(path.c_str());
}

/// Removes what killed saves have left. A process looks only once for a run of saves to one folder,
/// which would otherwise take quadratic time.
void sweep(const fs::path& folder) {
  static std::atomic<std::size_t> last_swept = 0;
  const std::size_t key = fs::hash_value(folder) ^ static_cast<std::size_t>(::getpid());
  if (last_swept.exchange(key) == key) return;
  const std::string own = own_start();
  std::error_code error;
  for (fs::directory_iterator at(folder / ".", error), end; at != end; at.increment(error)) {
    const std::string name = at->path().filename();
    if (name.starts_with(temporary_start) && name.ends_with(temporary_end)) {
      remove_if_abandoned(at->path(), name.starts_with(own));
    }
  }
}

/// False if another process's sweep has come between making the file and locking it.
bool lock_as_live(int number) {
  if (::flock(number, LOCK_EX | LOCK_NB) != 0) return errno != EWOULDBLOCK;
  struct stat status {};
  return ::fstat(number, &status) != 0 || status.st_nlink > 0;
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

// O_NONBLOCK keeps a pipe with no writer from hanging the open, and does nothing to a regular file.
InputFile::InputFile(const fs::path& path)
    : name_(path.string()), descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_.number() < 0) fail_to("open", name_);
  struct stat status {};
  if (::fstat(descriptor_.number(), &status) != 0) fail_to("read", name_);
  require_regular(status, name_);
  size_ = status.st_size;
}

void InputFile::read(std::int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pread(descriptor_.number(), bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("read", name_);
    require<FileError>(count > 0, "{}: was truncated while it was being read", name_);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

std::string InputFile::read_text(std::int64_t offset, std::int64_t count) const {
  std::string text(count, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

ReplacementFile::ReplacementFile(const fs::path& path)
    : name_(path.string()), target_(follow_links(path)), descriptor_(create_temporary()) {}

int ReplacementFile::create_temporary() {
  require<FileError>(!target_.empty(), "cannot write a file with an empty name");
  struct stat old {};
  const bool replaces = ::stat(target_.c_str(), &old) == 0;
  if (replaces) {
    require_regular(old, name_);
    // A rename asks only the folder's permission, and would go through a read-only file.
    if (::faccessat(AT_FDCWD, target_.c_str(), W_OK, AT_EACCESS) != 0) fail_to("write", name_);
  }

  std::random_device random;
  sweep(target_.parent_path());
  int number = -1;
  while (true) {
    temporary_ = target_.parent_path() /
                 fmt::format("{}{:08x}{:08x}{}", own_start(), random(), random(), temporary_end);
    number =
        ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaces ? 0600 : 0666);
    if (number < 0) fail_to("write", name_);
    if (lock_as_live(number)) break;
    ::close(number);
  }
  if (replaces) {
    // Only root may give a file away, but its owner may keep a group that they belong to. Some file
    // systems have neither owners nor modes, so none of these failures is an error.
    [[maybe_unused]] const bool kept = ::fchown(number, old.st_uid, old.st_gid) == 0 ||
                                       ::fchown(number, static_cast<uid_t>(-1), old.st_gid) == 0;
    ::fchmod(number, old.st_mode & 0777);
  }
  return number;
}

ReplacementFile::~ReplacementFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void ReplacementFile::write(std::span<const std::byte> bytes) {
  // The system would answer a write past this limit with a signal that ends the process.
  rlimit limit{};
  size_ += bytes.size();
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size_ > limit.rlim_cur) {
    fail_to("write", name_, EFBIG);
  }
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_.number(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("write", name_);
    bytes = bytes.subspan(count);
  }
}

void ReplacementFile::rewind() {
  if (::lseek(descriptor_.number(), 0, SEEK_SET) != 0) fail_to("write", name_);
  size_ = 0;
}

void ReplacementFile::sync() {
  if (::fsync(descriptor_.number()) != 0) fail_to("write", name_);
}

void ReplacementFile::commit() {
  sync();
  if (::rename(temporary_.c_str(), target_.c_str()) != 0) fail_to("replace", name_);
  temporary_.clear();
  // The new name lasts through a power cut once its folder is synced. Where that cannot be done,
  // the file is whole all the same.
  const Descriptor folder(::open((target_.parent_path() / ".").c_str(), O_RDONLY | O_CLOEXEC));
  if (folder.number() >= 0) ::fsync(folder.number());
}

}  // namespace tenslet::io
