import java.sql.CallableStatement;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Types;

/** Binary parameters, and a function that returns a cursor. The argument is the URL. */
final class JdbcRefcursor {
  public static void main(String[] arguments) throws SQLException {
    try (Connection connection = DriverManager.getConnection(arguments[0])) {
      connection.setAutoCommit(false);
      for (int i = 0; i < 8; i++) {
        try (PreparedStatement sum = connection.prepareStatement("SELECT ? + ?");
            CallableStatement call = connection.prepareCall("{? = call numbers(?)}")) {
          sum.setInt(1, i);
          sum.setInt(2, 256);
          sum.executeQuery();
          call.registerOutParameter(1, Types.REF_CURSOR);
          call.setInt(2, 5);
          call.execute();
          if (!((ResultSet) call.getObject(1)).next()) {
            throw new AssertionError("the cursor is empty");
          }
        }
        connection.commit();
      }
    }
  }
}
