#include <tenslet/media.hpp>

#include "fuzz/target.hpp"
#include "media/ffmpeg_command.hpp"

namespace tenslet::fuzz {
namespace {

namespace fs = std::filesystem;
using testing::read_file;
using testing::Scratch;

/// A short file may fairly hold hours of silence.
constexpr std::size_t enough_samples = 200'000;

/// Each output is some options for ffmpeg, and then a file's name.
Strings recordings(const Scratch& folder, const Strings& outputs) {
  std::string arguments = "-f lavfi -i sine=d=0.01:r=8000";
  for (const std::string& output : outputs) arguments.append(" ").append(output);
  testing::ffmpeg(folder, arguments);
  Strings seeds;
  for (const std::string& output : outputs) {
    seeds.push_back(read_file(folder / output.substr(output.rfind(' ') + 1)));
  }
  return seeds;
}

Strings sound_seeds(const Scratch& folder) {
  return recordings(folder,
                    {"a.wav", "-ac 3 -c:a pcm_f32le float.wav", "-rf64 always rf64.wav", "a.aiff",
                     "-ac 2 -metadata_header_padding 0 a.flac", "a.m4a", "a.webm"});
}

Strings mp3_seeds(const Scratch& folder) {
  Strings seeds = recordings(folder, {"mono.mp3", "-ac 2 -ar 44100 stereo.mp3"});
  seeds.push_back(seeds[0] + seeds[1]);
  return seeds;
}

Strings ogg_seeds(const Scratch& folder) {
  Strings seeds = recordings(folder, {"a.ogg", "-ac 2 a.opus"});
  seeds.push_back(seeds[1] + seeds[0]);
  return seeds;
}

/// Without this, nearly every changed page would be skipped for its checksum alone.
std::string with_ogg_checksums(std::string file) {
  constexpr std::size_t header_bytes = 27;
  constexpr std::size_t checksum_place = 22;
  constexpr std::uint32_t polynomial = 0x04c11db7;
  const auto byte = [&](std::size_t at) -> std::uint32_t {
    return at < file.size() ? static_cast<std::uint8_t>(file[at]) : 0;
  };
  for (std::size_t page = file.find("OggS"); page != std::string::npos;
       page = file.find("OggS", page + 1)) {
    const std::size_t segments = byte(page + header_bytes - 1);
    std::size_t end = page + header_bytes + segments;
    for (std::size_t at = 0; at < segments; ++at) end += byte(page + header_bytes + at);
    if (end > file.size()) break;
    std::uint32_t sum = 0;
    file.replace(page + checksum_place, sizeof sum, sizeof sum, '\0');
    for (std::size_t at = page; at < end; ++at) {
      sum ^= byte(at) << 24;
      for (int bit = 0; bit < 8; ++bit) sum = sum << 1 ^ (sum >> 31) * polynomial;
    }
    file.replace(page + checksum_place, sizeof sum, reinterpret_cast<char*>(&sum), sizeof sum);
  }
  return file;
}

void read_recording(const fs::path& path) {
  const auto audio = media::open_audio(path);
  constexpr double century = 100 * 365.0 * 24 * 3600;
  const double seconds = audio->seconds().value_or(0);
  expect(seconds >= 0 && seconds < century, "a recording's length can be shown as a time");
  for (std::size_t samples = 0; samples < enough_samples;) {
    const std::size_t count = audio->read().size();
    if (count == 0) break;
    samples += count;
  }
}

void read_sound(const fs::path& folder) { read_recording(folder / "sound"); }

void read_ogg(const fs::path& folder) {
  const fs::path path = folder / "assembled";
  fs::remove(path);
  std::ofstream(path, std::ios::binary) << with_ogg_checksums(read_file(folder / "sound"));
  read_recording(path);
}

}  // namespace

std::vector<Target> recording_targets() {
  return {{"sound", {"sound"}, sound_seeds, read_sound, mutate_number},
          {"mp3", {"sound"}, mp3_seeds, read_sound, mutate_number},
          {"ogg", {"sound"}, ogg_seeds, read_ogg, mutate_number}};
}

}  // namespace tenslet::fuzz
