#include "cache.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <iomanip>
#include <random>

#include "fail.hpp"
#include "loading/json.hpp"

namespace tenslet::hub {
namespace {

namespace fs = std::filesystem;
using models::fail;

constexpr int commit_digits = 40;
constexpr std::string_view partial_ending = ".incomplete";

[[noreturn]] void fail_to_write(const fs::path& path,
                                std::error_code error = {errno, std::generic_category()}) {
  fail<FileError>("{}: cannot write it: {}. HF_HOME chooses another cache", path.string(),
                  error.message());
}

/// An unused name beside `destination`, in a folder that exists.
fs::path partial_name(const fs::path& destination) {
  std::error_code error;
  fs::create_directories(destination.parent_path(), error);
  if (error) fail_to_write(destination.parent_path(), error);
  return fmt::format("{}.{:08x}{}", destination.string(), std::random_device()(), partial_ending);
}

/// The lock that huggingface_hub takes too. It only saves downloading a file twice, so a file
/// system without locks goes without.
class Lock {
 public:
  explicit Lock(const fs::path& path) {
    std::error_code ignored;
    fs::create_directories(path.parent_path(), ignored);
    descriptor_ = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    do {
      held_ = descriptor_ >= 0 && ::flock(descriptor_, LOCK_EX) == 0;
    } while (!held_ && descriptor_ >= 0 && errno == EINTR);
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  bool held() const { return held_; }

 private:
  int descriptor_;
  bool held_;
};

/// Removes what killed processes left of this blob. Its lock must be held.
void remove_partial_files(const fs::path& blob) {
  const std::string start = blob.filename().string() + ".";
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(blob.parent_path(), ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(start) && name.ends_with(partial_ending)) fs::remove(entry, ignored);
  }
}

void link_to_blob(const fs::path& blob, const fs::path& link) {
  const fs::path partial = partial_name(link);
  std::error_code error;
  fs::create_symlink(blob.lexically_relative(link.parent_path()), partial, error);
  // Where there are no links, a snapshot holds the file itself.
  fs::rename(error ? blob : partial, link, error);
  if (error) fail_to_write(link, error);
}

bool is_hexadecimal(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == text.npos;
}

std::string folder_name(std::string model_id) {
  if (const std::size_t slash = model_id.find('/'); slash != std::string::npos) {
    model_id.replace(slash, 1, "--");
  }
  return "models--" + model_id;
}

}  // namespace

bool is_plain_name(std::string_view text) {
  const auto is_allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '-' ||
           c == '_' || c == '.';
  };
  return !text.empty() && text.size() <= 128 && text.front() != '.' && text.back() != '.' &&
         std::ranges::all_of(text, is_allowed);
}

bool is_model_id(std::string_view text) {
  if (text.find("--") != text.npos || text.find("..") != text.npos) return false;
  const std::size_t slash = text.find('/');
  return is_plain_name(text.substr(0, slash)) &&
         (slash == text.npos || is_plain_name(text.substr(slash + 1)));
}

bool is_commit(std::string_view text) {
  return text.size() == commit_digits && is_hexadecimal(text);
}

bool is_sha256(std::string_view text) { return text.size() == 64 && is_hexadecimal(text); }

PartialFile::PartialFile(const fs::path& destination)
    : destination_(destination),
      path_(partial_name(destination)),
      descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_to_write(destination_);
}

PartialFile::~PartialFile() {
  ::close(descriptor_);
  ::unlink(path_.c_str());
}

void PartialFile::append(std::string_view bytes) {
  hash_.append(bytes);
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_write(destination_);
    bytes.remove_prefix(count);
    size_ += count;
  }
}

void PartialFile::clear() {
  if (::ftruncate(descriptor_, 0) != 0) fail_to_write(destination_);
  size_ = 0;
  hash_ = {};
}

void PartialFile::publish() {
  if (::fsync(descriptor_) != 0 || ::rename(path_.c_str(), destination_.c_str()) != 0) {
    fail_to_write(destination_);
  }
}

Cache::Cache(const fs::path& root, const std::string& model_id)
    : folder_(root / folder_name(model_id)), locks_(root / ".locks" / folder_name(model_id)) {}

std::optional<std::string> Cache::read_ref(const std::string& revision) const {
  std::string commit;
  std::ifstream(folder_ / "refs" / revision) >> std::setw(commit_digits + 1) >> commit;
  if (!is_commit(commit)) return {};
  return commit;
}

std::optional<fs::path> Cache::find(const std::string& commit, const std::string& file) const {
  fs::path path = folder_ / "snapshots" / commit / file;
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return {};
  return path;
}

bool Cache::is_marked_absent(const std::string& commit, const std::string& file) const {
  std::error_code ignored;
  return fs::is_regular_file(folder_ / ".no_exist" / commit / file, ignored);
}

bool Cache::has_listing(const std::string& commit) const {
  std::error_code ignored;
  return fs::exists(folder_ / "trees" / (commit + ".json"), ignored);
}

bool Cache::is_listed(const std::string& commit, const std::string& file) const {
  std::error_code ignored;
  if (fs::is_symlink(folder_ / "snapshots" / commit / file, ignored)) return true;
  if (!has_listing(commit)) return false;
  const models::Json listing(folder_ / "trees" / (commit + ".json"), models::max_list_values);
  return !listing["files"][file].is_null();
}

void Cache::write_ref(const std::string& revision, const std::string& commit) const {
  if (read_ref(revision) == commit) return;
  try {
    PartialFile ref(folder_ / "refs" / revision);
    ref.append(commit);
    ref.publish();
  } catch (const FileError&) {
    return;
  }
}

void Cache::mark_absent(const std::string& commit, const std::string& file) const {
  const fs::path marker = folder_ / ".no_exist" / commit / file;
  std::error_code ignored;
  fs::create_directories(marker.parent_path(), ignored);
  const std::ofstream empty(marker, std::ios::app);
}

fs::path Cache::add(const std::string& commit, const std::string& file, const std::string& etag,
                    std::optional<std::int64_t> size,
                    const std::function<void(PartialFile&)>& download) const {
  const Lock lock(locks_ / (etag + ".lock"));
  if (const auto added_meanwhile = find(commit, file)) return *added_meanwhile;

  const fs::path blob = folder_ / "blobs" / etag;
  std::error_code error;
  const auto present = static_cast<std::int64_t>(fs::file_size(blob, error));
  if (error || present != size.value_or(present)) {
    if (lock.held()) remove_partial_files(blob);
    PartialFile partial(blob);
    download(partial);
    partial.publish();
  }
  fs::path link = folder_ / "snapshots" / commit / file;
  link_to_blob(blob, link);
  return link;
}

}  // namespace tenslet::hub
