#include "run_folder.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <array>
#include <cerrno>
#include <fstream>
#include <sstream>

#include <tenslet/error.hpp>

#include "files.hpp"

namespace tenslet::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::array companion_names{"config.json",
                                     "generation_config.json",
                                     "tokenizer.json",
                                     "tokenizer_config.json",
                                     "vocab.json",
                                     "merges.txt",
                                     "special_tokens_map.json",
                                     "added_tokens.json"};

/// As for the files that a model reads, which these need not all be.
constexpr std::uintmax_t max_companion_bytes = 100'000'000;

/// What a save leaves if it is killed.
bool is_temporary(const fs::path& path) {
  return path.filename().string().starts_with(".tenslet-") && path.extension() == ".tmp";
}

}  // namespace

Files read_companion_files(const models::Checkpoint& checkpoint) {
  Files files;
  for (const char* name : companion_names) {
    const std::optional<fs::path> path = checkpoint.find(name);
    if (!path) continue;
    std::error_code error;
    const std::uintmax_t size = fs::file_size(*path, error);
    if (error) fail_to("read", *path, error);
    if (size > max_companion_bytes) {
      throw FileError(fmt::format("{}: its {} bytes are past the limit of {}", path->string(), size,
                                  max_companion_bytes));
    }
    const std::ifstream file(*path, std::ios::binary);
    if (!file) fail_to("open", *path);
    std::ostringstream bytes;
    bytes << file.rdbuf();
    std::string& text = files[name] = bytes.str();
    // transformers cannot read a file that starts with a byte-order mark.
    if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  }
  // Under another label, transformers would round the float32 weights as it loads them.
  auto config = nlohmann::json::parse(files.at("config.json"));
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.contains(key)) config[key] = "float32";
  }
  files["config.json"] = config.dump(2) + "\n";
  return files;
}

RunFolder::RunFolder(fs::path path, Intent intent) : path_(std::move(path)) {
  std::error_code error;
  is_new_ = fs::create_directories(path_, error);
  if (error) fail_to("make a folder of", path_, error);
  if (access(path_.c_str(), W_OK) != 0) fail_to("write to", path_);
  lock_ = open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (lock_ < 0) fail_to("open", path_);
  try {
    check(intent);
  } catch (...) {
    close(lock_);
    throw;
  }
}

RunFolder::~RunFolder() {
  if (is_new_) rmdir(path_.c_str());
  close(lock_);
}

void RunFolder::check(Intent intent) const {
  // Some network file systems have no such locks. That is no reason to refuse the run.
  if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw FileError(path_.string() + ": another run is writing there now");
  }
  bool is_empty = true;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    if (is_temporary(entry)) {
      fs::remove(entry);
    } else {
      is_empty = false;
    }
  }
  const bool has_run = fs::exists(checkpoint());
  if (is_empty || intent == Intent::overwrite || (has_run && intent == Intent::resume)) return;
  throw FileError(
      path_.string() +
      (has_run
           ? ": holds another run. --resume goes on with it, and --overwrite replaces it"
           : ": is not empty, and holds no checkpoint. Name another folder, or pass --overwrite"));
}

void RunFolder::clear_run() const {
  for (const fs::path& path : {checkpoint(), path_ / "model.safetensors", path_ / "loss.svg"})
    fs::remove(path);
}

void RunFolder::write(const std::string& name, std::string_view bytes) const {
  const fs::path temporary = path_ / ".tenslet-text.tmp";
  std::FILE* file = std::fopen(temporary.c_str(), "wb");
  if (file == nullptr) fail_to("write", path_ / name);
  const bool written = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() &&
                       std::fflush(file) == 0 && fsync(fileno(file)) == 0;
  if (std::fclose(file) != 0 || !written ||
      std::rename(temporary.c_str(), (path_ / name).c_str()) != 0) {
    const std::error_code error(errno, std::generic_category());
    std::remove(temporary.c_str());
    fail_to("write", path_ / name, error);
  }
}

void RunFolder::write_companions(const Files& files) const {
  for (const char* name : companion_names) {
    if (const auto file = files.find(name); file != files.end()) {
      write(name, file->second);
    } else {
      fs::remove(path_ / name);
    }
  }
}

}  // namespace tenslet::cli
