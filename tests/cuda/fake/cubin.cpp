// A cubin is an ELF file. NVIDIA does not document its own sections: the numbers here were read off
// the cubins of kernels with known properties, and fake_test.cpp holds them to that.
#include "cuda/fake/cubin.hpp"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "cuda/fake/machine.hpp"

namespace fake_cuda {
namespace {

using Bytes = std::span<const char>;

template <class T>
T read(const char* at) {
  T value{};
  std::memcpy(&value, at, sizeof(T));
  return value;
}

/// An attribute is a byte of format, a byte of kind and two more bytes. In one format, those give
/// the length of the words that follow.
void read_attributes(Bytes section, Cubin& cubin) {
  constexpr char with_words = 4;
  enum Kind : char {
    max_threads = 0x05,
    stack = 0x11,
    parameter = 0x17,
    registers = 0x2f,
    cluster = 0x3d,
    /// In place of `parameter`, for one of more than 4 KiB.
    large_parameter = 0x45
  };

  while (!section.empty()) {
    const std::size_t length = section[0] == with_words ? read<std::uint16_t>(&section[2]) : 0;
    const auto word = [&](std::size_t at) { return read<int>(&section[4 + 4 * at]); };
    if (section[1] == max_threads) cubin.max_threads = word(0);
    if (section[1] == parameter) cubin.parameter_bytes = word(2) >> 18;
    if (section[1] == large_parameter) cubin.parameter_bytes = word(2) & 0xffff;
    if (section[1] == registers) cubin.registers = std::max(cubin.registers, word(1));
    if (section[1] == stack) cubin.stack_bytes = std::max(cubin.stack_bytes, word(1));
    if (section[1] == cluster) cubin.cluster = word(0);
    section = section.subspan(4 + length);
  }
}

bool has_dependency_wait(Bytes code) {
  constexpr std::size_t instruction_bytes = 16;
  constexpr int opcode_mask = 0xfff;
  constexpr int dependency_wait = 0x82e;
  for (std::size_t at = 0; at < code.size(); at += instruction_bytes) {
    if ((read<int>(&code[at]) & opcode_mask) == dependency_wait) return true;
  }
  return false;
}

}  // namespace

Cubin read_cubin(const void* image) {
  const auto* file = static_cast<const char*>(image);
  demand(std::strncmp(file, ELFMAG, SELFMAG) == 0, "the image is not a cubin");
  const auto header = read<Elf64_Ehdr>(file);
  const auto section_at = [&](std::size_t index) {
    return read<Elf64_Shdr>(file + header.e_shoff + index * header.e_shentsize);
  };
  const int architecture_shift = header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0;
  Cubin cubin{.architecture = static_cast<int>(header.e_flags >> architecture_shift & 0xff)};

  const char* names = file + section_at(header.e_shstrndx).sh_offset;
  for (std::size_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr section = section_at(index);
    const std::string_view name = names + section.sh_name;
    const Bytes bytes(file + section.sh_offset, section.sh_size);
    if (name.starts_with(".nv.info")) read_attributes(bytes, cubin);
    if (name.starts_with(".text.")) {
      cubin.name = name.substr(name.rfind('.') + 1);
      cubin.awaits_predecessor = has_dependency_wait(bytes);
    }
    if (name.starts_with(".nv.shared.") && !name.starts_with(".nv.shared.reserved")) {
      // From sm_90 on, the section includes the kibibyte that the system keeps for itself.
      const int reserved = cubin.architecture >= 90 ? 1024 : 0;
      cubin.static_shared_bytes = std::max(0, static_cast<int>(section.sh_size) - reserved);
    }
  }
  return cubin;
}

}  // namespace fake_cuda
