// TENSLET_FUZZ_TARGET names the target. Without it, this lists them. If the last argument is a
// folder, the target's seeds are added to it.
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <optional>

#include "fuzz/target.hpp"

namespace {

using namespace tenslet::fuzz;

std::optional<Runner> runner;

}  // namespace

extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t max_size);

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  const char* wanted = std::getenv("TENSLET_FUZZ_TARGET");
  for (const Target& target : all_targets()) {
    if (wanted != nullptr && std::string_view(wanted) == target.name) runner.emplace(target);
  }
  if (!runner) {
    for (const Target& target : all_targets()) std::cout << target.name << '\n';
    std::exit(wanted == nullptr ? 0 : 2);
  }
  const std::filesystem::path corpus = (*arguments)[*count - 1];
  for (std::size_t at = 0; is_directory(corpus) && at < runner->seeds().size(); ++at) {
    std::ofstream(corpus / ("seed-" + std::to_string(at)), std::ios::binary) << runner->seeds()[at];
  }
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % 3 == 0) return LLVMFuzzerMutate(data, size, max_size);
  return runner->target().mutate({data, size}, random).copy(data, max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  runner->run({data, size});
  return 0;
}
