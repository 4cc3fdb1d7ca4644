// `tenslet bundle`: runs a job, and saves the CUDA kernels that it used.
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <sstream>
#include <system_error>

#include <tenslet/bundle.hpp>
#include <tenslet/error.hpp>

#include "command.hpp"
#include "files.hpp"
#include "terminal.hpp"

namespace tenslet::cli {
namespace {

namespace fs = std::filesystem;

struct BundleOptions {
  std::vector<std::string> job;
  std::string architectures;
  std::string out;
};

class TemporaryFolder {
 public:
  TemporaryFolder() : path_(fs::temp_directory_path() / "tenslet-bundle-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) {
      throw std::system_error(errno, std::generic_category(), "cannot make " + path_);
    }
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

/// The job inherits this process's environment.
void start_recording(const std::string& folder, const std::string& list) {
  std::vector<std::string> architectures;
  std::istringstream names(list);
  for (std::string name; std::getline(names >> std::ws, name, ',');) architectures.push_back(name);
  try {
    for (const auto& [name, value] : recording_environment(folder, architectures)) {
      setenv(name.c_str(), value.c_str(), 1);
    }
  } catch (const ArgumentError& error) {
    throw UsageError(std::string("--arch: ") + error.what());
  }
}

/// With `is_quiet`, what the job prints goes to standard error.
void run_job(std::vector<std::string> job, bool is_quiet) {
  std::vector<char*> words;
  words.reserve(job.size() + 1);
  for (std::string& word : job) words.push_back(word.data());
  words.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (is_quiet) posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t id = 0;
  const int error = posix_spawnp(&id, words.front(), &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot run " + job[0]);

  int status = 0;
  while (waitpid(id, &status, 0) < 0) {
    if (errno != EINTR) throw std::system_error(errno, std::generic_category(), "lost the job");
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) == 0) return;
  throw std::runtime_error(fmt::format("the job ended with {} {}, so no bundle was written",
                                       WIFEXITED(status) ? "status" : "signal",
                                       WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status)));
}

int run(const BundleOptions& options, const SharedOptions& shared) {
  if (options.job.empty() || options.out.empty() || options.architectures.empty()) {
    throw UsageError("expected: tenslet bundle --arch sm_80,sm_90 -o FILE -- PROGRAM ARGUMENTS...");
  }
  if (!shared.device_name.empty() || !shared.dtype_name.empty()) {
    throw UsageError("--device and --dtype are for the job to choose, after --");
  }
  check_writable(options.out);
  const TemporaryFolder folder;
  start_recording(folder.path(), options.architectures);
  run_job(options.job, shared.json);

  const auto kernels = save_kernel_bundle(folder.path(), options.out);
  const auto bytes = static_cast<std::int64_t>(fs::file_size(options.out));
  if (shared.json) {
    fmt::print("{}\n", nlohmann::json{{"kernels", kernels}, {"bytes", bytes}}.dump());
    return exit_success;
  }
  fmt::print("Wrote {}, of {}.\n", printable(options.out), format_bytes(bytes));
  for (const auto& [name, count] : kernels)
    fmt::print("  {}: {}\n", name, count_of(count, "kernel"));
  return exit_success;
}

}  // namespace

Command bundle_command() {
  const auto options = std::make_shared<BundleOptions>();
  return {.name = "bundle",
          .summary = "Save the CUDA kernels that a job uses, to run it without NVRTC",
          .epilog =
              "The job is any program that uses Tenslet on a CUDA card, of any architecture:\n"
              "  tenslet bundle --arch sm_80,sm_90 -o app.kernels -- ./app --self-test\n"
              "To use the bundle, set TENSLET_CUDA_BUNDLE=app.kernels.",
          .options = {{"job", "PROGRAM", "The job and its arguments, after --", &options->job},
                      {"--arch", "LIST", "The architectures, with commas", &options->architectures},
                      {"-o,--out", "FILE", "The bundle to write", &options->out}},
          .run = [options](const SharedOptions& shared) { return run(*options, shared); }};
}

}  // namespace tenslet::cli
