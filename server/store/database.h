// A thin owner of a SQLite connection. Not thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "common/base/status.h"

struct sqlite3;
struct sqlite3_stmt;

namespace gpulane {

// Damage is reported as DataLoss, and a full disk or file as ResourceExhausted.
class Database {
 public:
  struct Blob {
    std::string_view bytes;
  };
  using Value = std::variant<int64_t, std::string_view, Blob>;

  // A view of the current row.
  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
    int64_t Number(int column) const;
    std::string_view Bytes(int column) const;

   private:
    sqlite3_stmt* statement_;
  };

  // ":memory:" makes one in memory.
  static absl::StatusOr<Database> Open(const std::string& path, bool writable);

  // Any number of statements, with no parameters.
  absl::Status RunScript(const std::string& sql);
  // One statement, which is prepared once. `sql` must be a literal: users' text goes in `values`.
  absl::Status Run(const char* sql, std::initializer_list<Value> values = {},
                   const std::function<void(const Row&)>& visit = {});
  // The first column of the last row; 0 if there is none.
  absl::StatusOr<int64_t> Number(const char* sql, std::initializer_list<Value> values = {});
  // Keeps all that `body` does, or none of it.
  absl::Status InTransaction(const std::function<absl::Status()>& body);

  // Whether its file has been removed or renamed.
  bool Moved() const;

 private:
  struct Close {
    void operator()(sqlite3* connection) const;
    void operator()(sqlite3_stmt* statement) const;
  };

  absl::Status Outcome(int code) const;

  std::unique_ptr<sqlite3, Close> connection_;
  std::map<const char*, std::unique_ptr<sqlite3_stmt, Close>> statements_;
};

}  // namespace gpulane
