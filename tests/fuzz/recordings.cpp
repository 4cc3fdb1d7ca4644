#include <sndfile.h>

#include <cmath>

#include "audio.hpp"
#include "fuzz/target.hpp"

namespace tenslet::fuzz {
namespace {

namespace fs = std::filesystem;
using testing::read_file;
using testing::Scratch;

/// A short file may fairly hold hours of silence.
constexpr std::size_t enough_samples = 200'000;

std::string recording(const Scratch& folder, int format, int rate, int channels,
                      std::size_t frames = 40) {
  std::vector<float> samples(frames * channels);
  for (std::size_t at = 0; at < samples.size(); ++at) {
    samples[at] = std::sin(static_cast<float>(at)) / 2;
  }
  SF_INFO info{.samplerate = rate, .channels = channels, .format = format};
  SNDFILE* file = sf_open((folder / "sound").c_str(), SFM_WRITE, &info);
  expect(file != nullptr, "libsndfile writes each seed");
  sf_write_float(file, samples.data(), std::ssize(samples));
  sf_close(file);
  return read_file(folder / "sound");
}

/// What libsndfile is left to read by itself.
Strings sound_seeds(const Scratch& folder) {
  return {recording(folder, SF_FORMAT_WAV | SF_FORMAT_PCM_16, 16'000, 1),
          recording(folder, SF_FORMAT_WAV | SF_FORMAT_IMA_ADPCM, 8'000, 2),
          recording(folder, SF_FORMAT_WAVEX | SF_FORMAT_FLOAT, 48'000, 3),
          recording(folder, SF_FORMAT_RF64 | SF_FORMAT_PCM_24, 96'000, 2),
          recording(folder, SF_FORMAT_AIFF | SF_FORMAT_PCM_16, 22'050, 1),
          recording(folder, SF_FORMAT_AU | SF_FORMAT_ULAW, 8'000, 1),
          recording(folder, SF_FORMAT_CAF | SF_FORMAT_ALAC_16, 44'100, 2),
          recording(folder, SF_FORMAT_FLAC | SF_FORMAT_PCM_16, 44'100, 2)};
}

Strings mp3_seeds(const Scratch& folder) {
  constexpr int mp3 = SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III;
  const std::string mono = recording(folder, mp3, 16'000, 1, 1000);
  const std::string stereo = recording(folder, mp3, 44'100, 2, 1000);
  return {mono, stereo, mono + stereo};
}

Strings ogg_seeds(const Scratch& folder) {
  const std::string vorbis = recording(folder, SF_FORMAT_OGG | SF_FORMAT_VORBIS, 8'000, 1, 500);
  const std::string opus = recording(folder, SF_FORMAT_OGG | SF_FORMAT_OPUS, 48'000, 2, 1000);
  return {vorbis, opus, opus + vorbis};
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
  cli::AudioFile audio(path);
  constexpr double century = 100 * 365.0 * 24 * 3600;
  const double seconds = audio.seconds().value_or(0);
  expect(seconds >= 0 && seconds < century, "a recording's length can be shown as a time");
  for (std::size_t samples = 0; samples < enough_samples;) {
    const std::size_t count = audio.read().size();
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
