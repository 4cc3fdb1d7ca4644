// Parts of tests that run as programs of their own.
#pragma once

#include <sys/types.h>

#include <cstdio>
#include <string>
#include <vector>

namespace tenslet::testing {

using Strings = std::vector<std::string>;

/// The body of a child's `main`. Define one at namespace scope.
class Role {
 public:
  Role(const char* name, void (*body)(const Strings& arguments));

  const char* name() const { return name_; }

 private:
  const char* name_;
};

/// This test program, started again to play a role.
class Child {
 public:
  /// `variables` are "NAME=value", and come before those that it inherits.
  Child(const Role& role, Strings arguments, Strings variables = {});
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// Waits for the next line that it prints. Empty if it has ended.
  std::string read_line();
  void kill() const;
  /// Waits. Gives the rest of all that it printed, and then how it ended unless that was well.
  std::string finish();

 private:
  pid_t id_ = 0;
  std::FILE* output_ = nullptr;
};

}  // namespace tenslet::testing
