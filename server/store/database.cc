#include "server/store/database.h"

#include <sqlite3.h>

namespace gpulane {

void Database::Close::operator()(sqlite3* connection) const { sqlite3_close_v2(connection); }
void Database::Close::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

int64_t Database::Row::Number(int column) const { return sqlite3_column_int64(statement_, column); }

std::string_view Database::Row::Bytes(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {bytes == nullptr ? "" : bytes,
          static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

absl::StatusOr<Database> Database::Open(const std::string& path, bool writable) {
  sqlite3* connection = nullptr;
  const int flags = writable ? SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE : SQLITE_OPEN_READONLY;
  const int code = sqlite3_open_v2(path.c_str(), &connection, flags, nullptr);
  Database database;
  database.connection_.reset(connection);
  RETURN_IF_ERROR(database.Outcome(code));
  // Closing must not write to a file that has turned out to be damaged.
  sqlite3_db_config(connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  sqlite3_busy_timeout(connection, 200);
  return database;
}

absl::Status Database::Outcome(int code) const {
  if (code == SQLITE_OK || code == SQLITE_DONE) return absl::OkStatus();
  const char* text = sqlite3_errmsg(connection_.get());
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB) return absl::DataLossError(text);
  return code == SQLITE_FULL ? Refused("{}", text) : Failed("{}", text);
}

absl::Status Database::RunScript(const std::string& sql) {
  return Outcome(sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

absl::Status Database::Run(const char* sql, std::initializer_list<Value> values,
                           const std::function<void(const Row&)>& visit) {
  auto& prepared = statements_[sql];
  if (!prepared) {
    sqlite3_stmt* made = nullptr;
    RETURN_IF_ERROR(Outcome(sqlite3_prepare_v2(connection_.get(), sql, -1, &made, nullptr)));
    prepared.reset(made);
  }
  sqlite3_stmt* statement = prepared.get();
  int position = 0;
  for (const Value& value : values) {
    ++position;
    if (const auto* number = std::get_if<int64_t>(&value)) {
      sqlite3_bind_int64(statement, position, *number);
    } else if (const auto* text = std::get_if<std::string_view>(&value)) {
      sqlite3_bind_text64(statement, position, text->empty() ? "" : text->data(), text->size(),
                          SQLITE_STATIC, SQLITE_UTF8);
    } else {
      const std::string_view bytes = std::get<Blob>(value).bytes;
      sqlite3_bind_blob64(statement, position, bytes.empty() ? "" : bytes.data(), bytes.size(),
                          SQLITE_STATIC);
    }
  }
  int code = SQLITE_OK;
  while ((code = sqlite3_step(statement)) == SQLITE_ROW) {
    if (visit) visit(Row(statement));
  }
  absl::Status outcome = Outcome(code);
  sqlite3_reset(statement);
  sqlite3_clear_bindings(statement);
  return outcome;
}

absl::StatusOr<int64_t> Database::Number(const char* sql, std::initializer_list<Value> values) {
  int64_t number = 0;
  RETURN_IF_ERROR(Run(sql, values, [&](const Row& row) { number = row.Number(0); }));
  return number;
}

absl::Status Database::InTransaction(const std::function<absl::Status()>& body) {
  RETURN_IF_ERROR(Run("BEGIN IMMEDIATE"));
  absl::Status outcome = body();
  if (outcome.ok()) outcome = Run("COMMIT");
  if (!outcome.ok()) Run("ROLLBACK").IgnoreError();
  return outcome;
}

bool Database::Moved() const {
  int moved = 0;
  return sqlite3_file_control(connection_.get(), "main", SQLITE_FCNTL_HAS_MOVED, &moved) ==
             SQLITE_OK &&
         moved != 0;
}

}  // namespace gpulane
