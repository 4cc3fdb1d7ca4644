#include "models/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace tenslet::testing {
namespace {

std::vector<char*> pointers_to(Strings& strings) {
  std::vector<char*> pointers;
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

Process::Process(const Scratch& work, Strings arguments, const std::string& input,
                 Strings variables)
    : out_(work.write("stdout", "")), err_(work.write("stderr", "")) {
  arguments.insert(arguments.begin(), TENSLET_COMMAND);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string variable = *entry;
    const bool affects_hub = variable.starts_with("HF_") || variable.starts_with("HUGGING") ||
                             variable.starts_with("TRANSFORMERS_");
    if (!affects_hub) variables.push_back(variable);
  }
  const fs::path in = work.write("stdin", input);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 0, in.c_str(), O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, 1, out_.c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&actions, 2, err_.c_str(), O_WRONLY, 0);
  const int error = posix_spawn(&id_, TENSLET_COMMAND, &actions, nullptr,
                                pointers_to(arguments).data(), pointers_to(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::runtime_error("cannot start " TENSLET_COMMAND);
}

void Process::send(int signal) const { ::kill(id_, signal); }

Outcome Process::finish() const {
  int status = -1;
  rusage usage{};
  ::wait4(id_, &status, 0, &usage);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(out_), read_file(err_),
          usage.ru_maxrss * 1024};
}

}  // namespace tenslet::testing
