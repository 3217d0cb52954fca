import java.sql.BatchUpdateException;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;

/** Batches and a fetch size. PG* variables name the server. */
final class JdbcClient {
  public static void main(String[] arguments) throws SQLException {
    var env = System.getenv();
    String url =
        String.format(
            "jdbc:postgresql://%s:%s/%s",
            env.get("PGHOST"), env.get("PGPORT"), env.get("PGDATABASE"));
    try (Connection connection =
        DriverManager.getConnection(url, env.get("PGUSER"), env.get("PGPASSWORD"))) {
      connection.setAutoCommit(false);
      connection.createStatement().execute("CREATE TEMP TABLE t (x int PRIMARY KEY)");
      insert(connection, 999, 0);
      connection.commit();
      // After five calls, the driver changes to a named statement.
      for (int i = 0; i < 8; i++) {
        fetch(connection);
      }
      try {
        insert(connection, 1000, 900);
        throw new AssertionError("the batch did not fail at its second row");
      } catch (BatchUpdateException expected) {
        connection.rollback();
      }
    }
  }

  private static void insert(Connection connection, int highest, int lowest) throws SQLException {
    try (PreparedStatement insert = connection.prepareStatement("INSERT INTO t VALUES (?)")) {
      for (int x = highest; x >= lowest; x--) {
        insert.setInt(1, x);
        insert.addBatch();
      }
      insert.executeBatch();
    }
  }

  private static void fetch(Connection connection) throws SQLException {
    try (PreparedStatement select = connection.prepareStatement("SELECT x FROM t WHERE x >= ?")) {
      select.setFetchSize(300);
      select.setInt(1, 0);
      int sum = 0;
      for (ResultSet rows = select.executeQuery(); rows.next(); ) {
        sum += rows.getInt(1);
      }
      if (sum != 999 * 1000 / 2) {
        throw new AssertionError("the rows add up to " + sum);
      }
    }
  }
}
