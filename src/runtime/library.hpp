#pragma once

#include <optional>
#include <string>

namespace tenslet::runtime {

/// A shared library loaded at run time. It is never unloaded: NVIDIA's and MPI's libraries leave
/// threads and exit handlers behind them.
class Library {
 public:
  /// Gives nothing if it cannot be loaded, and then puts the loader's words in `reason`.
  static std::optional<Library> open(const std::string& name, std::string& reason);

  /// Throws DeviceError if there is no such function.
  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

  /// An address that converts to the pointer that it initialises.
  struct Symbol {
    template <class T>
    operator T*() const {
      return reinterpret_cast<T*>(address);
    }

    void* address;
  };
  /// As `find`.
  Symbol symbol(const char* name) const { return {address_of(name)}; }

  /// The file that the loader chose.
  std::string path() const;

 private:
  explicit Library(void* handle) : handle_(handle) {}
  void* address_of(const char* name) const;

  void* handle_;
};

}  // namespace tenslet::runtime
