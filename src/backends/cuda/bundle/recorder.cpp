#include "backends/cuda/bundle/recorder.hpp"

#include <algorithm>
#include <atomic>
#include <fstream>
#include <future>
#include <iterator>
#include <random>
#include <thread>

#include <tenslet/sha256.hpp>

#include "backends/cuda/bundle/cards.hpp"
#include "backends/cuda/jit/compiler.hpp"
#include "backends/cuda/stopwatch.hpp"
#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

namespace fs = std::filesystem;

/// A bundle is built for drivers that are not here. It says which it needs when it is loaded.
constexpr int newest_driver_version = 13990;

void publish(const fs::path& path, const std::string& source) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  std::random_device random;
  const fs::path draft = fmt::format("{}.{:08x}{:08x}.draft", path.string(), random(), random());
  std::ofstream file(draft, std::ios::binary);
  file << source;
  file.close();
  if (file) fs::rename(draft, path, error);
  require<FileError>(file && !error, "TENSLET_CUDA_RECORD: cannot write {}", path.string());
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> entries(fs::directory_iterator(folder, error), {});
  require<FileError>(!error, "{}: cannot list the folder: {}", folder.string(), error.message());
  return entries;
}

struct Source {
  const Compiler* compiler;
  std::string text;
  /// Where its cubin goes.
  std::string* cubin;
};

void compile_all(const std::vector<Source>& sources, const std::function<void()>& poll) {
  if (poll) poll();
  std::atomic<std::size_t> next = 0;
  const auto work = [&](bool polls) {
    try {
      for (std::size_t at = next++; at < sources.size(); at = next++) {
        if (polls) poll();
        *sources[at].cubin = sources[at].compiler->build("bundled", sources[at].text).cubin;
      }
    } catch (...) {
      // The other threads stop after their present kernels.
      next = sources.size();
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::thread::hardware_concurrency()) {
    helpers.push_back(std::async(work, false));
  }
  work(poll != nullptr);
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace

Recorder::Recorder(const std::string& folder, const std::vector<int>& architectures,
                   const Target& own)
    : folder_(fs::path(folder) / library_identity()),
      cards_(reference_cards().begin(), reference_cards().end()) {
  cards_.push_back(own);
  std::erase_if(cards_, [&](const Target& card) {
    return std::ranges::count(architectures, card.architecture) == 0;
  });
}

void Recorder::add(const ir::Problem& problem) {
  for (const Target& card : cards_) {
    try {
      add(make_plan(problem, card), card.architecture);
    } catch (const UnsupportedError&) {
      // That card refuses the problem with or without a bundle, and says why when it is asked.
    }
    // So that a program can be profiled where it is deployed.
    add(stamp_plan(), card.architecture);
  }
}

void Recorder::add(const Plan& plan, int architecture) {
  for (const Step& step : plan.steps) {
    const std::string source = step.source();
    const BundleContents::Key key{architecture, sha256(source)};
    const std::lock_guard lock(mutex_);
    if (written_.contains(key)) continue;
    publish(folder_ / architecture_name(architecture) / (key.second + ".cu"), source);
    written_.insert(key);
  }
}

BundleContents compile_recording(const fs::path& folder, const Configuration& configuration,
                                 const std::function<void()>& poll) {
  const std::vector<fs::path> libraries = entries_of(folder);
  require<FileError>(!libraries.empty(),
                     "no kernels were recorded: the job has to run Tenslet on a CUDA device");
  for (const fs::path& library : libraries) {
    require<FileError>(library.filename() == library_identity(),
                       "the job ran Tenslet {}, but its kernels can only be bundled by that "
                       "version, and this is {}",
                       library.filename().string(), library_identity());
  }

  // A bundle holds what users get, whatever this process is set up to debug.
  const Configuration plain{.cache_folder = configuration.cache_folder};
  BundleContents contents;
  std::map<int, Compiler> compilers;
  std::vector<Source> sources;
  for (const fs::path& group : entries_of(libraries.front())) {
    const int architecture = parse_architecture(group.filename().string());
    const Nvrtc nvrtc = Nvrtc::find(configuration.compilers, newest_driver_version, architecture);
    contents.compiler_version = std::max(contents.compiler_version, nvrtc.version());
    const Compiler& compiler =
        compilers.try_emplace(architecture, nvrtc, architecture, plain).first->second;
    for (const fs::path& path : entries_of(group)) {
      if (path.extension() != ".cu") continue;
      std::ifstream file(path, std::ios::binary);
      std::string text(std::istreambuf_iterator<char>(file), {});
      require<FileError>(sha256(text) == path.stem(), "{}: this recorded kernel is damaged",
                         path.string());
      sources.push_back(
          {&compiler, std::move(text), &contents.cubins[{architecture, path.stem()}]});
    }
  }
  compile_all(sources, poll);
  return contents;
}

}  // namespace tenslet::cuda
