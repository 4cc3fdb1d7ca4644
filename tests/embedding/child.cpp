#include "embedding/child.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <map>
#include <stdexcept>
#include <utility>

namespace tenslet::testing {
namespace {

constexpr std::string_view role_flag = "--role";
/// A child that hangs fails its test, rather than the whole run.
constexpr unsigned longest_seconds = 600;

auto& roles() {
  static std::map<std::string, void (*)(const Strings&)> all;
  return all;
}

std::vector<char*> pointers_to(Strings& strings) {
  std::vector<char*> pointers;
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

Role::Role(const char* name, void (*body)(const Strings&)) : name_(name) { roles()[name] = body; }

Child::Child(const Role& role, Strings arguments, Strings variables) {
  constexpr const char* self = "/proc/self/exe";
  arguments.insert(arguments.begin(), {self, std::string(role_flag), role.name()});
  for (char** entry = environ; *entry != nullptr; ++entry) variables.emplace_back(*entry);
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw std::runtime_error("cannot make a pipe");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  const int error = posix_spawn(&id_, self, &actions, nullptr, pointers_to(arguments).data(),
                                pointers_to(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  ::close(ends[1]);
  if (error != 0) throw std::runtime_error("cannot start a child");
  output_ = ::fdopen(ends[0], "r");
}

Child::~Child() {
  if (id_ != 0) {
    kill();
    ::waitpid(id_, nullptr, 0);
  }
  std::fclose(output_);
}

std::string Child::read_line() {
  std::array<char, 4096> line{};
  return std::fgets(line.data(), line.size(), output_) != nullptr ? line.data() : "";
}

void Child::kill() const {
  if (id_ != 0) ::kill(id_, SIGKILL);
}

std::string Child::finish() {
  std::string printed;
  for (std::string line = read_line(); !line.empty(); line = read_line()) printed += line;
  int status = -1;
  ::waitpid(std::exchange(id_, 0), &status, 0);
  if (WIFSIGNALED(status)) return printed + "signal " + std::to_string(WTERMSIG(status));
  return status == 0 ? printed : printed + "exit status " + std::to_string(WEXITSTATUS(status));
}

}  // namespace tenslet::testing

int main(int count, char** arguments) {
  using namespace tenslet::testing;
  if (count >= 3 && arguments[1] == role_flag) {
    ::alarm(longest_seconds);
    roles().at(arguments[2])({arguments + 3, arguments + count});
    return 0;
  }
  testing::InitGoogleTest(&count, arguments);
  return RUN_ALL_TESTS();
}
