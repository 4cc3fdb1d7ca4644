#include "run_folder.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <fstream>
#include <sstream>
#include <utility>
#include <vector>

#include <tenslet/error.hpp>
#include <tenslet/files.hpp>
#include <tenslet/io.hpp>
#include <tenslet/models/adapter.hpp>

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
                                     "added_tokens.json",
                                     "chat_template.jinja",
                                     "vocab.txt",
                                     "preprocessor_config.json",
                                     "processor_config.json",
                                     models::adapter_config_file};

/// What a save leaves if it is killed.
bool is_temporary(const fs::path& path) {
  return path.filename().string().starts_with(".tenslet-") && path.extension() == ".tmp";
}

/// A link that leads nowhere is present too.
bool is_present(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

std::string read_whole(const fs::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) fail_to("open", path);
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

/// Whether a file has these bytes or, if it is config.json, is as Tenslet 0.1 wrote it: in its
/// layout, and with no setting that these bytes lack.
bool agrees_with(const fs::path& path, const std::string& bytes) {
  const std::string found = read_whole(path);
  if (found == bytes) return true;
  if (path.filename() != "config.json") return false;
  const auto settings = nlohmann::json::parse(found, nullptr, false);
  const auto ours = nlohmann::json::parse(bytes);
  if (!settings.is_object() || found != settings.dump(2) + "\n") return false;
  auto both = ours;
  both.update(settings);
  return both == ours;
}

/// Detects a change, not an attack. SHA-256 of the weights would take longer than writing them.
std::string checksum(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail_to("open", path);
  std::uint64_t hash = fs::file_size(path);
  while (file) {
    std::array<std::uint64_t, 8192> words{};
    file.read(reinterpret_cast<char*>(words.data()), sizeof words);
    for (const std::uint64_t word : words) hash = (std::rotl(hash, 29) ^ word) * 0x9E3779B97F4A7C15;
  }
  if (file.bad()) fail_to("read", path);
  return fmt::format("{:016x}", hash);
}

bool is_checkpoint(const fs::path& path) {
  try {
    return load_metadata(path).contains("tenslet_checkpoint");
  } catch (const FileError&) {
    return false;
  }
}

/// The files that a run wrote to a folder. A checkpoint is not listed, since it says what it is.
class Manifest {
 public:
  static constexpr const char* file_name = ".tenslet-manifest.json";

  /// Empty if the folder has none, or a damaged one.
  explicit Manifest(fs::path folder) : folder_(std::move(folder)) {
    auto stored = nlohmann::json::parse(std::ifstream(folder_ / file_name), nullptr, false);
    if (stored.is_object()) checksums_ = std::move(stored);
  }

  bool empty() const { return checksums_.empty(); }
  bool lists(const std::string& name) const { return checksums_.contains(name); }
  void add(const std::string& name) { checksums_[name] = checksum(folder_ / name); }
  void save() const { write_file(folder_ / file_name, checksums_.dump(2) + "\n"); }

  /// Whether the file is there, and as a run wrote it.
  bool owns(const std::string& name) const {
    const fs::path path = folder_ / name;
    if (!fs::is_regular_file(fs::symlink_status(path))) return false;
    if (name == RunFolder::checkpoint_name) return is_checkpoint(path);
    return lists(name) && checksums_[name] == checksum(path);
  }

  void require_replaceable(const std::string& name) const {
    if (!is_present(folder_ / name) || owns(name)) return;
    throw FileError((folder_ / name).string() +
                    ": is in the way. finetune did not write it, or it has changed since, so it "
                    "is left as it is. Move it elsewhere, and run the command again");
  }

 private:
  fs::path folder_;
  nlohmann::json checksums_ = nlohmann::json::object();
};

/// Apart from its manifest.
std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    if (path.filename() != Manifest::file_name) names.push_back(path.filename().string());
  }
  return names;
}

/// A file that is replaced keeps its permissions.
void move_file(const fs::path& from, const fs::path& to) {
  std::error_code error;
  if (fs::exists(to)) fs::permissions(from, fs::status(to).permissions(), error);
  fs::rename(from, to, error);
  if (error) fail_to("write", to, error);
}

}  // namespace

Files companions_of(const models::Model& model) {
  models::ModelFiles files = model.files();
  if (!files.lost.empty()) throw FileError(files.lost.front());
  std::erase_if(files.contents, [](const auto& file) {
    return std::ranges::count(companion_names, file.first) == 0;
  });
  return files.contents;
}

RunFolder::RunFolder(fs::path path, Intent intent) : path_(std::move(path)), intent_(intent) {
  std::error_code error;
  is_new_ = fs::create_directories(path_, error);
  if (error) fail_to("make a folder of", path_, error);
  if (access(path_.c_str(), W_OK) != 0) fail_to("write to", path_);
  lock_ = open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (lock_ < 0) fail_to("open", path_);
  try {
    // Some network file systems have no such locks. That is no reason to refuse the run.
    if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      throw FileError(path_.string() + ": another run is writing there now");
    }
    if (fs::exists(staging() / Manifest::file_name)) move_staged_files();
    fs::remove_all(staging());
    check_intent();
  } catch (...) {
    close(lock_);
    throw;
  }
}

RunFolder::~RunFolder() {
  if (is_new_) rmdir(path_.c_str());
  close(lock_);
}

void RunFolder::check_intent() const {
  bool is_empty = true;
  for (const std::string& name : names_in(path_)) {
    if (is_temporary(name)) {
      fs::remove(path_ / name);
    } else {
      is_empty = false;
    }
  }
  const bool has_run = fs::exists(checkpoint());
  if (is_empty || intent_ == Intent::overwrite || (has_run && intent_ == Intent::resume)) return;
  throw FileError(
      path_.string() +
      (has_run
           ? ": holds another run. --resume goes on with it, and --overwrite replaces it"
           : ": is not empty, and holds no checkpoint. Name another folder, or pass --overwrite"));
}

/// Tenslet 0.1 kept no manifest. A companion file is its own only if it is what a run copies from
/// the source, since a file's age cannot show that nobody has edited it.
void RunFolder::write_missing_manifest(const Files& companions) const {
  Manifest manifest(path_);
  if (!manifest.empty() || !manifest.owns(checkpoint_name)) return;
  for (const char* name : {weights_name, chart_name}) {
    if (fs::is_regular_file(path_ / name)) manifest.add(name);
  }
  for (const char* name : companion_names) {
    const fs::path path = path_ / name;
    if (fs::is_regular_file(path) && companions.contains(name) &&
        agrees_with(path, companions.at(name))) {
      manifest.add(name);
    }
  }
  manifest.save();
}

void RunFolder::check_room_for(const Files& companions) const {
  write_missing_manifest(companions);
  const Manifest manifest(path_);
  for (const char* name :
       {checkpoint_name, weights_name, models::adapter_weights_file, chart_name}) {
    manifest.require_replaceable(name);
  }
  for (const char* name : companion_names) {
    // Even one that this run does not write would be read as a part of its model. That is what
    // its owner meant only if it was added to the run that is being resumed.
    if (intent_ != Intent::resume || companions.contains(name)) manifest.require_replaceable(name);
  }
}

void RunFolder::publish(const std::function<void(const fs::path& staging)>& write) const {
  std::error_code error;
  fs::create_directory(staging(), error);
  if (error) fail_to("make a folder of", staging(), error);
  try {
    write(staging());
    Manifest manifest(staging());
    for (const std::string& name : names_in(staging())) {
      if (name != checkpoint_name) manifest.add(name);
    }
    // It comes last, and so says that the staged run is whole.
    manifest.save();
  } catch (...) {
    fs::remove_all(staging(), error);
    throw;
  }
  move_staged_files();
}

void RunFolder::move_staged_files() const {
  const Manifest previous(path_);
  const Manifest next(staging());
  std::vector<std::string> staged = names_in(staging());
  for (const std::string& name : staged) previous.require_replaceable(name);

  for (const std::string& name : names_in(path_)) {
    if (previous.lists(name) && !next.lists(name) && previous.owns(name)) fs::remove(path_ / name);
  }
  // Whoever sees the new checkpoint finds its model beside it.
  if (std::erase(staged, checkpoint_name) > 0) staged.emplace_back(checkpoint_name);
  for (const std::string& name : staged) move_file(staging() / name, path_ / name);
  fsync(lock_);
  move_file(staging() / Manifest::file_name, path_ / Manifest::file_name);
  fs::remove(staging());
}

}  // namespace tenslet::cli
