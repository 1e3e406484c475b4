#include "server/store/archive.h"

#include <algorithm>
#include <bit>
#include <chrono>

#include "common/base/text.h"
#include "common/os/files.h"
#include "server/store/schema.h"

namespace gpulane {
namespace {

using Row = Database::Row;

constexpr int64_t kLongestTrustedGapNs = 86400 * kSecond;
constexpr int64_t kPruneIntervalNs = 60 * kSecond;
constexpr uint64_t kMostBytesInMemory = 16 << 20;
constexpr uint64_t kPageBytes = 4096;
// A snapshot whose number has k trailing zeros is kept until this many times 2^k more have come. So
// their count grows with the logarithm of the age, and the gaps stay under a quarter of it.
constexpr int64_t kKeptPerLevel = 10;
constexpr const char* kAddEvent = "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)";

void SetLogAside(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::is_empty(path + "-wal", ignored))
    std::filesystem::remove(path + "-wal", ignored);
  std::filesystem::rename(path + "-wal", path + "-wal.old", ignored);
  std::filesystem::remove(path + "-shm", ignored);
}

}  // namespace

Archive::Archive(Options options) : options_(std::move(options)) {
  Open();
  const int64_t wall_ns =
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  const int64_t last_ns = database_->Number("SELECT time_ns FROM clock").value_or(0);
  offset_ns_ = std::max(wall_ns, last_ns) - NowNs();
  if (last_ns > 0) doubtful_ns_ = std::max<int64_t>(wall_ns - last_ns - kLongestTrustedGapNs, 0);
}

Archive::~Archive() { Close(); }

// Leaves one whole file, even if that has been moved, and no log that another file could be read
// through.
void Archive::Close() {
  if (!on_disk_ || !database_) return;
  database_->Run("PRAGMA wal_checkpoint(TRUNCATE)").IgnoreError();
  const bool moved = database_->Moved();
  database_.reset();
  if (moved) SetLogAside(options_.path);
}

std::string Archive::problem() const {
  const std::scoped_lock lock(problem_mutex_);
  return problem_;
}

void Archive::Open() {
  if (options_.path.empty()) return FallBack(absl::OkStatus());
  Close();
  std::error_code ignored;
  if (!std::filesystem::exists(options_.path, ignored)) SetLogAside(options_.path);
  const absl::Status directory = MakePrivateDirectory(options_.path.parent_path());
  absl::StatusOr<Database> opened = directory.ok() ? OpenHistory(options_.path) : directory;
  if (!opened.ok()) return FallBack(opened.status());
  if (database_) {
    const auto carry_over = [&](const Row& row) {
      opened
          ->Run(kAddEvent, {row.Number(1), row.Bytes(2), row.Number(3), row.Bytes(4), row.Bytes(5),
                            row.Bytes(6)})
          .IgnoreError();
    };
    opened->InTransaction([&] { return database_->Run("SELECT * FROM events", {}, carry_over); })
        .IgnoreError();
    database_.reset();
  }
  database_ = *std::move(opened);
  database_->RunScript(fmt::format("PRAGMA max_page_count = {}", options_.most_bytes / kPageBytes))
      .IgnoreError();
  on_disk_ = fresh_ = true;
  damaged_ = false;
  const std::scoped_lock lock(problem_mutex_);
  problem_.clear();
}

void Archive::FallBack(const absl::Status& cause) {
  if (on_disk_ || !database_) {
    database_ = OpenHistory({}).value();
    fresh_ = true;
  }
  on_disk_ = false;
  damaged_ = absl::IsDataLoss(cause);
  if (cause.ok()) return;
  const std::scoped_lock lock(problem_mutex_);
  problem_ = Printable(fmt::format(
      "history is kept in memory only, as {} cannot be used ({}){}", options_.path.string(),
      Message(cause),
      damaged_ ? "; it is left as it is, and a new one begins if you move it away" : ""));
}

bool Archive::Check(const absl::Status& status) {
  if (absl::IsDataLoss(status) && on_disk_) FallBack(status);
  return status.ok();
}

bool Archive::TakeFreshness() {
  const std::scoped_lock lock(mutex_);
  std::error_code ignored;
  const bool left_alone = damaged_ && std::filesystem::exists(options_.path, ignored);
  if (on_disk_ ? database_->Moved()
               : !options_.path.empty() && !left_alone && reopening_.Due(NowNs())) {
    Open();
    if (!on_disk_) reopening_.Extend(NowNs());
  }
  return std::exchange(fresh_, false);
}

bool Archive::Write(const std::vector<Page>& pages, const std::vector<DatedEvent>& events,
                    int64_t now_ns) {
  const std::scoped_lock lock(mutex_);
  const auto write = [&]() -> absl::Status {
    for (const Page& page : pages) RETURN_IF_ERROR(Add(page, now_ns));
    for (const auto& [time_ns, event] : events) {
      RETURN_IF_ERROR(database_->Run(kAddEvent, {time_ns, event.time(), event.kind(),
                                                 event.device(), event.worker(), event.text()}));
    }
    return database_->Run("UPDATE clock SET time_ns = ?", {now_ns});
  };
  absl::Status outcome = database_->InTransaction([&] {
    RETURN_IF_ERROR(Prune(now_ns, /*full=*/false));
    return write();
  });
  std::error_code ignored;
  // Only the size bound is a reason to drop history; a full disk is not.
  const bool at_bound = absl::IsResourceExhausted(outcome) &&
                        std::filesystem::space(options_.path.parent_path(), ignored).available >
                            options_.most_bytes / 4;
  if (at_bound) {
    outcome = database_->InTransaction([&] {
      RETURN_IF_ERROR(Prune(now_ns, /*full=*/true));
      return write();
    });
  }
  if (!Check(outcome) && !on_disk_) return database_->InTransaction(write).ok();
  if (!on_disk_) return true;
  const std::scoped_lock problem_lock(problem_mutex_);
  problem_ = outcome.ok()
                 ? ""
                 : Printable(fmt::format(
                       "history cannot be written to {} ({}); it is kept in memory until it can",
                       options_.path.string(), Message(outcome)));
  return outcome.ok();
}

absl::Status Archive::Add(const Page& page, int64_t now_ns) {
  const std::string heading = page.heading.SerializeAsString();
  const std::string snapshot = page.tally.ToSnapshot();
  RETURN_IF_ERROR(database_->Run(
      "INSERT INTO workers VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET ended_ns = ?3, "
      "heading = ?4, name = ?5 "
      "WHERE ended_ns != ?3 OR heading != ?4",
      {page.key, page.began_ns, page.ended_ns, Database::Blob{heading}, page.heading.name()}));
  ASSIGN_OR_RETURN(
      int64_t number,
      database_->Number("SELECT max(number) FROM snapshots WHERE worker = ?", {page.key}));
  RETURN_IF_ERROR(database_->Run("INSERT INTO snapshots VALUES (?, ?, ?, ?)",
                                 {page.key, ++number, now_ns, Database::Blob{snapshot}}));
  for (int level = 0; number > kKeptPerLevel << level; ++level) {
    const int64_t old = number - (kKeptPerLevel << level);
    if (std::countr_zero(static_cast<uint64_t>(old)) != level) continue;
    RETURN_IF_ERROR(
        database_->Run("DELETE FROM snapshots WHERE worker = ? AND number = ?", {page.key, old}));
  }
  return absl::OkStatus();
}

bool Archive::PruneDue(int64_t now_ns) const {
  return now_ns - pruned_ns_ >= std::min(kPruneIntervalNs, options_.retention_ns / 10);
}

absl::Status Archive::Prune(int64_t now_ns, bool full) {
  const auto drop_until = [&](int64_t until_ns) -> absl::Status {
    RETURN_IF_ERROR(database_->Run("DELETE FROM events WHERE time_ns <= ?", {until_ns}));
    RETURN_IF_ERROR(
        database_->Run("DELETE FROM snapshots WHERE worker IN (SELECT key FROM workers WHERE "
                       "ended_ns BETWEEN 1 AND ?)",
                       {until_ns}));
    return database_->Run("DELETE FROM workers WHERE ended_ns BETWEEN 1 AND ?", {until_ns});
  };
  if (PruneDue(now_ns)) {
    RETURN_IF_ERROR(drop_until(KeptFrom(now_ns)));
    pruned_ns_ = now_ns;
  }
  const uint64_t most_bytes =
      on_disk_ ? options_.most_bytes : std::min(options_.most_bytes, kMostBytesInMemory);
  for (int round = 0; round < 32; ++round) {
    ASSIGN_OR_RETURN(
        const uint64_t used,
        database_->Number(
            "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"));
    if (used * kPageBytes < most_bytes / 10 * (full ? 5 : 8)) break;
    // The oldest tenth of the snapshots and events, but never a living worker's latest.
    ASSIGN_OR_RETURN(const int64_t until_ns,
                     database_->Number("WITH times AS MATERIALIZED (SELECT time_ns FROM snapshots "
                                       "UNION ALL SELECT time_ns FROM events) "
                                       "SELECT time_ns FROM times ORDER BY time_ns LIMIT 1 OFFSET "
                                       "(SELECT count(*) FROM times) * min(?, 9) / 10",
                                       {1 + round / 4}));
    RETURN_IF_ERROR(drop_until(until_ns));
    RETURN_IF_ERROR(
        database_->Run("DELETE FROM snapshots WHERE rowid IN (SELECT rowid FROM snapshots AS old "
                       "WHERE time_ns <= ? AND number < "
                       "(SELECT max(number) FROM snapshots WHERE worker = old.worker))",
                       {until_ns}));
  }
  return absl::OkStatus();
}

std::vector<Page> Archive::Pages(const Selection& selection, bool& more) {
  const std::scoped_lock lock(mutex_);
  std::vector<Page> pages;
  size_t ended = 0;
  Check(database_->Run(
      "SELECT key, began_ns, ended_ns, heading FROM workers WHERE ended_ns = 0 UNION ALL "
      "SELECT * FROM (SELECT key, began_ns, ended_ns, heading FROM workers WHERE ended_ns > ?1 AND "
      "?2 IN ('', name) ORDER BY ended_ns DESC LIMIT ?3)",
      {std::max<int64_t>(selection.from_ns, 0), selection.name,
       static_cast<int64_t>(selection.most_ended + 1)},
      [&](const Row& row) {
        Page page{
            .key = std::string(row.Bytes(0)), .began_ns = row.Number(1), .ended_ns = row.Number(2)};
        if ((page.ended_ns != 0 && ++ended > selection.most_ended) ||
            selection.known.contains(page.key))
          return;
        if (page.heading.ParseFromString(std::string(row.Bytes(3))))
          pages.push_back(std::move(page));
      }));
  more = ended > selection.most_ended;
  for (Page& page : pages) page.tally = TallyLocked(page.key, INT64_MAX);
  std::ranges::sort(pages, {}, &Page::began_ns);
  return pages;
}

Tally Archive::TallyAt(const std::string& key, int64_t time_ns) {
  const std::scoped_lock lock(mutex_);
  return TallyLocked(key, time_ns);
}

Tally Archive::TallyLocked(const std::string& key, int64_t time_ns) {
  Tally tally;
  Check(database_->Run(
      "SELECT snapshot FROM snapshots WHERE worker = ? AND time_ns <= ? ORDER BY number DESC LIMIT "
      "1",
      {key, time_ns},
      [&](const Row& row) { tally = Tally::FromSnapshot(row.Bytes(0)).value_or(Tally()); }));
  return tally;
}

v1::Events Archive::Events(int64_t from_ns, const std::string& worker, uint32_t limit) {
  const std::scoped_lock lock(mutex_);
  v1::Events found;
  Check(database_->Run(worker.empty()
                           ? "SELECT time, kind, device, worker, text FROM events WHERE time_ns >= "
                             "?1 ORDER BY time_ns DESC, id DESC LIMIT ?3"
                           : "SELECT time, kind, device, worker, text FROM events WHERE time_ns >= "
                             "?1 AND worker = ?2 ORDER BY time_ns DESC, id DESC LIMIT ?3",
                       {from_ns, worker, int64_t{limit} + 1}, [&](const Row& row) {
                         if (std::cmp_equal(found.events_size(), limit))
                           return found.set_more(true);
                         v1::Event& event = *found.add_events();
                         event.set_time(Printable(row.Bytes(0)));
                         event.set_kind(static_cast<v1::Event::Kind>(row.Number(1)));
                         event.set_device(Printable(row.Bytes(2)));
                         event.set_worker(Printable(row.Bytes(3)));
                         event.set_text(Printable(row.Bytes(4)));
                       }));
  std::ranges::reverse(*found.mutable_events());
  return found;
}

}  // namespace gpulane
