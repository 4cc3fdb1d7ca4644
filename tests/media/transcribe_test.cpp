// `tenslet transcribe`, run as a user runs it, and the text that it writes.
#include <algorithm>
#include <cmath>

#include <tenslet/models/transcript_text.hpp>

#include "media/ffmpeg_command.hpp"
#include "models/process.hpp"
#include "models/tiny_whisper.hpp"

namespace tenslet::testing {
namespace {

TEST(TranscriptText, WhatWasSaidStaysText) {
  const models::Segment segment{3723.45, 3724, " a\r\n\r\n2\n0 --> 1 <i>{\\b} &lt; R&D é\x1b "};
  EXPECT_EQ(models::line_of(segment), "a 2 0 --> 1 <i>{\\b} &lt; R&D é");
  EXPECT_EQ(models::srt_cue_of(segment, 7),
            "7\n01:02:03,450 --> 01:02:04,000\n"
            "a 2 0 --\u2060> 1 <\u2060i>{\u2060\\\u2060b} &\u2060lt; R&D é\n\n");
  EXPECT_EQ(models::vtt_cue_of(segment),
            "01:02:03.450 --> 01:02:04.000\n"
            "a 2 0 --&gt; 1 &lt;i&gt;{\\b} &amp;lt; R&amp;D é\n\n");
}

TEST(TranscriptText, TheTimesOfWordsRiseInsideTheirCue) {
  const models::Segment segment{
      .start = 1,
      .end = 3,
      .text = " a <b> c字 d",
      .tokens = {},
      .words = {{1, 2, " a"}, {2, 2, " <b>"}, {2, 2.5, " c"}, {2.5, 3, "字"}, {3, 3, "\nd"}}};
  EXPECT_EQ(models::vtt_cue_of(segment),
            "00:00:01.000 --> 00:00:03.000\na <00:00:02.000>&lt;b&gt; c<00:00:02.500>字 d\n\n");
}

class Transcribe : public ::testing::Test {
 protected:
  Transcribe() { write_tiny_whisper(model); }

  Outcome run(Strings arguments, const std::string& input = "") const {
    arguments.insert(arguments.begin(), {"transcribe", "--device", "cpu", "--model", model.path()});
    return Process(work, arguments, input).finish();
  }

  Scratch model;
  Scratch work;
  std::string talk = work.write("talk.wav", wav_of(warble(8)));
};

TEST_F(Transcribe, PrintsAndWritesWhatTheLibraryGives) {
  const models::Transcriber transcriber(models::Checkpoint(model.path()), float32, "cpu");
  std::string text;
  std::string cues;
  std::string web_cues = "WEBVTT\n\n";
  int count = 0;
  for (const auto& segment : transcriber.transcribe(warble(8), {.language = "de"}).segments) {
    text += segment.text + "\n";
    cues += models::srt_cue_of(segment, ++count);
    web_cues += models::vtt_cue_of(segment);
  }
  ASSERT_GT(count, 2);

  const Outcome outcome = run({"--language", "de", talk});
  EXPECT_EQ(outcome.code, 0) << outcome.err;
  EXPECT_EQ(outcome.out, text);
  EXPECT_TRUE(contains(outcome.err, "of 00:00:08 ("));
  EXPECT_TRUE(contains(outcome.err, "language de"));
  EXPECT_EQ(run({"-l", "de", "--format", "srt", "-"}, read_file(talk)).out, cues);
  EXPECT_EQ(run({"-l", "de", "--out", "-", talk}).out, text);
  EXPECT_EQ(run({"-l", "de", "--out", work / "talk.SRT", talk}).out, "");
  EXPECT_EQ(read_file(work / "talk.SRT"), cues);
  EXPECT_EQ(run({"-l", "de", "--out", work / "talk.vtt", talk}).out, "");
  EXPECT_EQ(read_file(work / "talk.vtt"), web_cues);
}

TEST_F(Transcribe, WordTimestampsAreInTheJson) {
  EXPECT_TRUE(contains(run({"--json", "--word-timestamps", talk}).out, R"("words":[{"start":)"));
  EXPECT_EQ(run({"--format", "srt", "--word-timestamps", talk}).code, 2);
}

TEST_F(Transcribe, RawSamplesGiveWhatTheirWavFileGives) {
  std::vector<float> samples = warble(8);
  std::string bytes;
  for (float& sample : samples) {
    const auto integer = static_cast<std::int16_t>(sample * 32768);
    bytes.append({static_cast<char>(integer), static_cast<char>(integer >> 8)});
    sample = static_cast<float>(integer) / 32768;
  }
  const std::string text = run({"-"}, wav_of(samples)).out;
  EXPECT_EQ(run({"--raw", "-"}, bytes).out, text);
  const Outcome odd = run({"--raw", work.write("talk.raw", bytes + "x")});
  EXPECT_EQ(odd.out, text);
  EXPECT_TRUE(contains(odd.err, "talk.raw: it ends in the middle of a 16-bit sample"));
  EXPECT_TRUE(contains(run({"--raw", talk}).err, "talk.wav: it has a header"));
  ffmpeg(work, "-i talk.wav a.aiff a.au a.caf a.flac a.m4a a.mka");
  for (const char* name : {"a.aiff", "a.au", "a.caf", "a.flac", "a.m4a", "a.mka"}) {
    EXPECT_TRUE(contains(run({"--raw", work / name}).err, "it has a header")) << name;
  }
}

TEST_F(Transcribe, ARecordingThatFailsIsNamedAndSparesTheOthersAndItsOldTranscript) {
  std::vector<float> infinite = warble(8);
  infinite.back() = INFINITY;
  const Strings bad{work.write("cut.wav", read_file(talk).substr(0, 30)),
                    work.write("notes.mp3", "not a sound"),
                    work.write("empty.wav", ""),
                    work.write("infinite.wav", wav_of(infinite)),
                    work.write("slow.wav", wav_of(infinite, 1)),
                    work / "absent.ogg",
                    model.path()};
  work.write("out/cut.txt", "old");
  Strings arguments = bad;
  arguments.insert(arguments.end(), {talk, "--json", "--out-dir", work / "out"});
  const Outcome outcome = run(arguments);
  EXPECT_EQ(outcome.code, 1);
  for (const std::string& file : bad) EXPECT_TRUE(contains(outcome.out, "\"error\":\"" + file));
  EXPECT_TRUE(contains(outcome.err, "7 of 8 recordings failed"));
  EXPECT_EQ(read_file(work / "out/talk.txt"), run({talk}).out);
  EXPECT_EQ(read_file(work / "out/cut.txt"), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(work / "out"), {}), 2);
}

TEST_F(Transcribe, ARecordingWithoutSoundHasAnEmptyTranscript) {
  const Outcome outcome = run({work.write("nothing.wav", wav_of({}))});
  EXPECT_EQ(outcome.code, 0);
  EXPECT_EQ(outcome.out, "");
  EXPECT_TRUE(contains(outcome.err, "no speech"));
}

TEST_F(Transcribe, ARecordingThatIsCutShortGivesItsTextAndSaysWhereItEnds) {
  const std::string start = wav_of(warble(5));
  const std::string cut = work.write("cut.wav", read_file(talk).substr(0, start.size()));
  const Outcome outcome = run({cut});
  EXPECT_EQ(outcome.code, 0);
  EXPECT_NE(outcome.out, "");
  EXPECT_EQ(outcome.out, run({"-"}, start).out);
  const std::string warning = cut + ": it is cut short, and ends at 5.0 seconds";
  EXPECT_TRUE(contains(outcome.err, warning));
  EXPECT_TRUE(contains(run({"--json", cut}).out, R"("warning":")" + warning));
}

TEST_F(Transcribe, ASteadySoundReachesTheModelOnlyWithoutVoiceActivityDetection) {
  std::vector<float> hum(32'000);
  for (std::size_t at = 0; at < hum.size(); ++at)
    hum[at] = std::sin(static_cast<float>(at) / 5) / 2;
  EXPECT_EQ(run({"-"}, wav_of(hum)).out, "");
  EXPECT_NE(run({"--no-vad", "-"}, wav_of(hum)).out, "");
}

TEST_F(Transcribe, AFailureIsOneLineThatNamesItsFile) {
  const Outcome outcome =
      run({work.write("page.mp3", std::string(2000, 'x')), work.write("two\nlines.wav", "")});
  EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 3) << outcome.err;
  EXPECT_TRUE(contains(outcome.err, "two\\nlines.wav: cannot decode it: it is empty"));
}

TEST_F(Transcribe, RefusesAtOnceWhatWouldLoseWork) {
  const auto expect_refusal = [&](const Strings& arguments, int code, const std::string& cause) {
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.code, code);
    EXPECT_TRUE(contains(outcome.err, cause));
  };
  expect_refusal({talk, "--out", work / "./talk.wav"}, 2, "is one of the recordings");
  expect_refusal({"-", "--out", work / "stdin"}, 2, "is one of the recordings");
  expect_refusal({talk, work / "talk.mp3", "--out-dir", work.path()}, 2, "is also for");
  expect_refusal({talk, talk, "--format", "srt"}, 2, "--out-dir");
  expect_refusal({talk, "--language", "Klingon"}, 2, "no language 'Klingon'");
  expect_refusal({talk, "--out", work / "absent/talk.txt"}, 1, "cannot write");
}

}  // namespace
}  // namespace tenslet::testing
