// `tenslet finetune` and `tenslet generate`, run as a user runs them.
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <random>
#include <thread>

#include <tenslet/io.hpp>
#include <tenslet/ops.hpp>

#include "models/process.hpp"
#include "models/tiny_gpt2.hpp"

namespace tenslet::testing {
namespace {

class Finetune : public ::testing::Test {
 protected:
  Finetune() {
    write_tiny_gpt2(model);
    write_data("", "\n");
  }

  void write_data(std::string text, const std::string& line_end) const {
    for (int line = 0; line < 60; ++line)
      text.append("the cab is here").append(line_end).append(line_end);
    work.write("data.txt", text);
  }

  Process start(const std::string& out, int steps, Strings arguments = {}) const {
    arguments.insert(
        arguments.begin(),
        {"finetune", "--device", "cpu", "--model", model.path(), "--data", work / "data.txt",
         "--out", work / out, "--steps", std::to_string(steps), "--length", "24", "--lr", "0.01"});
    return {work, arguments};
  }

  std::string weights(const std::string& out) const {
    return read_file(work / out / "model.safetensors");
  }

  std::map<std::string, std::string> contents(const std::string& out) const {
    std::map<std::string, std::string> files;
    for (const fs::path& path : fs::directory_iterator(work / out)) {
      files[path.filename()] = read_file(path);
    }
    return files;
  }

  /// Until a save has replaced the checkpoint of that time.
  void await_save(const std::string& out, fs::file_time_type before) const {
    for (int wait = 0; wait < 60'000 && saved_at(out) == before; ++wait) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  fs::file_time_type saved_at(const std::string& out) const {
    std::error_code absent;
    return fs::last_write_time(work / out / "checkpoint.safetensors", absent);
  }

  Scratch model;
  Scratch work;
};

TEST_F(Finetune, TheTunedModelContinuesItsData) {
  const Outcome outcome = start("tuned", 150).finish();
  ASSERT_EQ(outcome.code, 0) << outcome.err;
  EXPECT_TRUE(contains(outcome.err, "tokens a second"));
  EXPECT_TRUE(contains(outcome.out, "Held-out loss went from"));
  EXPECT_TRUE(contains(read_file(work / "tuned/loss.svg"), "<polyline"));

  Strings generate{"generate", "--device", "cpu",          "--model", work / "tuned",
                   "--prompt", "the cab",  "--max-tokens", "4",       "--temperature",
                   "0"};
  EXPECT_EQ(Process(work, generate).finish().out, "the cab is \n");
  generate.emplace_back("--json");
  EXPECT_EQ(Process(work, generate).finish().out,
            "{\"tokens\":[32,105,115,32],\"text\":\" is \"}\n");
}

TEST_F(Finetune, ARunThatWasStoppedOrKilledEndsWithTheSameBits) {
  constexpr int steps = 300;
  ASSERT_EQ(start("whole", steps).finish().code, 0);
  for (const int signal : {SIGINT, SIGKILL}) {
    const std::string out = std::to_string(signal);
    const fs::file_time_type never = saved_at(out);
    const Process process = start(out, steps, {"--save-every", "2"});
    await_save(out, never);
    // Twice, as `timeout` does.
    process.send(signal);
    process.send(signal);
    EXPECT_EQ(process.finish().code, signal == SIGINT ? 130 : -1);
    const Outcome resumed = start(out, steps, {"--resume"}).finish();
    EXPECT_TRUE(contains(resumed.err, "Resuming after step"));
    EXPECT_TRUE(weights(out) == weights("whole"));
  }
}

TEST_F(Finetune, KillsAndAFullDiskLeaveTheCheckpointWhole) {
  const fs::path checkpoint = work / "run/checkpoint.safetensors";
  const auto file_count = [&] { return std::distance(fs::directory_iterator(work / "run"), {}); };
  ASSERT_EQ(start("run", 1).finish().code, 0);
  const auto files = file_count();
  std::mt19937 random(1);
  for (int round = 0; round < 12; ++round) {
    const fs::file_time_type saved = saved_at("run");
    const Process process = start("run", 100'000, {"--resume", "--save-every", "1"});
    // The first change may only complete a save that the last kill cut short.
    await_save("run", saved);
    await_save("run", saved_at("run"));
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 20'000));
    process.send(SIGKILL);
    ASSERT_TRUE(contains(process.finish().err, "Resuming after step"));
    ASSERT_LE(file_count(), files + 1);
  }
  EXPECT_FALSE(load(checkpoint, "cpu").empty());

  // It is refused, but first completes any save that the last kill cut short.
  ASSERT_NE(start("run", 1).finish().code, 0);
  const std::string before = read_file(checkpoint);
  rlimit usual{};
  ASSERT_EQ(::getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit small{before.size() / 2, usual.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &small), 0);
  const Process process = start("run", 100'000, {"--resume", "--save-every", "1"});
  ::setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_TRUE(contains(process.finish().err, "checkpoint.safetensors: cannot write it"));
  EXPECT_TRUE(read_file(checkpoint) == before);
  EXPECT_EQ(file_count(), files);
}

TEST_F(Finetune, NoRunIsReplacedUnasked) {
  ASSERT_EQ(start("run", 2).finish().code, 0);
  const std::string first = weights("run");
  EXPECT_TRUE(contains(start("run", 3).finish().err, "holds another run"));
  EXPECT_TRUE(contains(start("run", 3, {"--resume", "--seed", "1"}).finish().err, "seed was 0"));
  EXPECT_TRUE(contains(start("run", 1, {"--resume"}).finish().err, "has taken 2 already"));
  EXPECT_TRUE(contains(start(model.path(), 3, {"--overwrite"}).finish().err, "would be lost"));
  work.write("notes/mine.txt", "mine");
  EXPECT_TRUE(contains(start("notes", 3, {"--resume"}).finish().err, "is not empty"));
  EXPECT_TRUE(weights("run") == first);
  EXPECT_EQ(start("run", 3, {"--overwrite"}).finish().code, 0);
  EXPECT_FALSE(weights("run") == first);

  NamedTensors other = load(model / "model.safetensors", "cpu");
  other["transformer.ln_f.bias"] += 1;
  save(model / "model.safetensors", other);
  EXPECT_TRUE(contains(start("run", 4, {"--resume"}).finish().err, "model was"));
  write_data("other ", "\n");
  EXPECT_TRUE(contains(start("run", 4, {"--resume"}).finish().err, "data was"));
}

TEST_F(Finetune, AStoppedRunLeavesTheModelOfItsLastStep) {
  for (const int signal : {SIGINT, SIGTERM}) {
    const fs::file_time_type saved = saved_at("run");
    const Process process = start("run", 100'000, {"--resume", "--save-every", "5"});
    await_save("run", saved);
    process.send(signal);
    ASSERT_EQ(process.finish().code, 128 + signal);

    const NamedTensors checkpoint = load(work / "run/checkpoint.safetensors", "cpu");
    const NamedTensors tuned = load(work / "run/model.safetensors", "cpu");
    const auto is_saved = [&](const auto& entry) {
      return entry.second.template to_vector<float>() ==
             tuned.at("transformer.wpe.weight").to_vector<float>();
    };
    EXPECT_TRUE(std::ranges::any_of(checkpoint, is_saved));
    const Strings generate{"generate", "--device", "cpu",          "--model", work / "run",
                           "--prompt", "a",        "--max-tokens", "1"};
    EXPECT_EQ(Process(work, generate).finish().code, 0);
  }
}

TEST_F(Finetune, AnOverwritingRunThatFailsLeavesTheOldOneWhole) {
  ASSERT_EQ(start("run", 2).finish().code, 0);
  const auto before = contents("run");
  const Outcome diverged = start("run", 50, {"--overwrite", "--weight-decay", "1e30"}).finish();
  EXPECT_TRUE(contains(diverged.err, "Try a lower learning rate")) << diverged.err;
  EXPECT_TRUE(contents("run") == before);
}

TEST_F(Finetune, AUsersFilesAreNeverReplacedOrDeleted) {
  for (const std::string name : {"checkpoint.safetensors", "model.safetensors", "loss.svg",
                                 "config.json", "added_tokens.json"}) {
    // In a folder of the user's, and put over a run's own.
    ASSERT_EQ(start("run-" + name, 1).finish().code, 0);
    for (const std::string& out : {"mine-" + name, "run-" + name}) {
      work.write(fs::path(out) / name, "mine");
      const auto before = contents(out);
      EXPECT_TRUE(contains(start(out, 2, {"--overwrite"}).finish().err, name + ": is in the way"));
      EXPECT_TRUE(contents(out) == before) << out;
    }
  }
  EXPECT_EQ(start("run-added_tokens.json", 2, {"--resume"}).finish().code, 0);
  EXPECT_EQ(read_file(work / "run-added_tokens.json/added_tokens.json"), "mine");
}

TEST_F(Finetune, OverwritingRemovesOnlyWhatTheOldRunWrote) {
  model.write("special_tokens_map.json", "{}");
  ASSERT_EQ(start("run", 1).finish().code, 0);
  fs::remove(model / "special_tokens_map.json");
  work.write("run/notes.txt", "mine");
  ASSERT_EQ(start("run", 2, {"--overwrite"}).finish().code, 0);
  EXPECT_FALSE(fs::exists(work / "run/special_tokens_map.json"));
  EXPECT_EQ(read_file(work / "run/notes.txt"), "mine");
}

TEST_F(Finetune, WithoutAManifestOnlyCopiesOfTheSourcesFilesAreClaimed) {
  model.write("generation_config.json", "{}");
  // The run would replace the first, and delete the second.
  for (const std::string name : {"generation_config.json", "added_tokens.json"}) {
    const std::string out = "run-" + name;
    ASSERT_EQ(start(out, 1).finish().code, 0);
    fs::remove(work / out / ".tenslet-manifest.json");
    work.write(fs::path(out) / name, "mine");
    fs::last_write_time(work / out / "model.safetensors", fs::file_time_type::clock::now());
    EXPECT_TRUE(contains(start(out, 2, {"--overwrite"}).finish().err, name + ": is in the way"));
    EXPECT_EQ(read_file(work / out / name), "mine");
    fs::remove(work / out / name);
    EXPECT_TRUE(contains(start(out, 2, {"--resume"}).finish().err, "Resuming after step 1"));
  }
}

TEST_F(Finetune, TheNextRunCompletesAMoveThatWasCutShort) {
  ASSERT_EQ(start("run", 1).finish().code, 0);
  ASSERT_EQ(start("staged", 2).finish().code, 0);
  const auto staged = contents("staged");
  fs::rename(work / "staged/model.safetensors", work / "run/model.safetensors");
  fs::rename(work / "staged", work / "run/.tenslet-staging");
  EXPECT_TRUE(contains(start("run", 2, {"--resume"}).finish().err, "Resuming after step 2"));
  EXPECT_TRUE(contents("run") == staged);
}

TEST_F(Finetune, ACheckpointOfAnotherVersionIsRefused) {
  fs::create_directory(work / "run");
  save(work / "run/checkpoint.safetensors", {}, {{"tenslet_checkpoint", "2"}});
  EXPECT_TRUE(contains(start("run", 2, {"--resume"}).finish().err, "format version 2"));
}

TEST_F(Finetune, TextFromWindowsTrainsTheSame) {
  ASSERT_EQ(start("plain", 2).finish().code, 0);
  write_data("\xEF\xBB\xBF", "\r\n");
  const std::string vocabulary = read_file(model / "vocab.json");
  model.write("vocab.json", "\xEF\xBB\xBF" + vocabulary);
  ASSERT_EQ(start("windows", 2).finish().code, 0);
  EXPECT_EQ(read_file(work / "windows/vocab.json"), vocabulary);
  EXPECT_TRUE(weights("windows") == weights("plain"));
}

TEST_F(Finetune, APromptFromWindowsIsContinuedTheSame) {
  const auto generate = [&](const std::string& option, const std::string& value) {
    return Process(work, {"generate", "--device", "cpu", "--model", model.path(), "--seed", "1",
                          "--max-tokens", "4", option, value})
        .finish();
  };
  const Outcome plain = generate("--prompt", "a\n\ncafé");
  ASSERT_EQ(plain.code, 0);
  for (const char* text : {"a\n\ncafé", "\uFEFF\r\na\r\n\r\ncafé\r\n\r\n"}) {
    EXPECT_EQ(generate("--file", work.write("é.TXT", text)).out, plain.out);
  }
  EXPECT_TRUE(contains(generate("--file", work.write("old.txt", "caf\xE9")).err, "as UTF-8"));
}

TEST_F(Finetune, AFileThatIsOnlyCopiedIsHeldToTheLimitToo) {
  fs::resize_file(model.write("special_tokens_map.json", "{}"), 100'000'001);
  EXPECT_TRUE(contains(start("run", 2).finish().err, "past the limit of 100000000"));
}

TEST_F(Finetune, TooLittleDataIsRefusedAndLeavesNoFolder) {
  work.write("data.txt", "short");
  EXPECT_TRUE(contains(start("run", 2).finish().err, "need at least 49 tokens"));
  EXPECT_FALSE(fs::exists(work / "run"));
}

}  // namespace
}  // namespace tenslet::testing
