import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Stream;
import javax.tools.ToolProvider;

/** Drives a job: prints the PID to profile, and then for each line of input does a slice of work and prints its seconds. */
public class Drive {
    private static final long WARM_UP_NANOS = 25_000_000_000L;

    /** Compiles one package of the sources in `src`. */
    static Callable<?> javac() throws Exception {
        List<String> arguments = new ArrayList<>(List.of("-nowarn", "-proc:none", "-encoding", "UTF-8", "-d", "out", "-implicit:none", "-sourcepath", "src"));
        try (Stream<Path> files = Files.list(Path.of("src/org/apache/commons/math3/fraction"))) {
            files.forEach(file -> arguments.add(file.toString()));
        }
        return () -> {
            int status = ToolProvider.getSystemJavaCompiler().run(null, null, OutputStream.nullOutputStream(), arguments.toArray(new String[0]));
            if (status != 0) throw new IllegalStateException("javac failed with status " + status);
            return null;
        };
    }

    static Connection database() throws Exception {
        Connection connection = DriverManager.getConnection("jdbc:h2:mem:shop");
        connection.createStatement().execute(
            "CREATE TABLE IF NOT EXISTS orders (id INT PRIMARY KEY, customer INT, total INT, note VARCHAR) "
                + "AS SELECT x, MOD(x, 500), MOD(x * 7, 1000), 'order ' || x FROM SYSTEM_RANGE(0, 19999);"
                + "CREATE INDEX IF NOT EXISTS by_customer ON orders (customer)");
        return connection;
    }

    static void order(Connection connection, long number) throws Exception {
        try (PreparedStatement update = connection.prepareStatement("UPDATE orders SET total = total + 1 WHERE id = ?");
            PreparedStatement query = connection.prepareStatement("SELECT note, total FROM orders WHERE customer = ? ORDER BY total DESC LIMIT 5")) {
            update.setLong(1, number * 7919 % 20000);
            update.executeUpdate();
            query.setLong(1, number % 500);
            try (ResultSet rows = query.executeQuery()) {
                while (rows.next()) rows.getString(1);
            }
        }
    }

    /** Each thread takes so many orders in a slice, and rests for so many milliseconds after each. */
    static Callable<?> h2(int threads, int orders, int rest) throws Exception {
        ExecutorService pool = Executors.newFixedThreadPool(threads);
        AtomicLong numbers = new AtomicLong();
        List<Callable<Void>> clients = new ArrayList<>();
        while (clients.size() < threads) {
            Connection connection = database();
            clients.add(() -> {
                for (int i = 0; i < orders; i++) {
                    order(connection, numbers.incrementAndGet());
                    if (rest > 0) Thread.sleep(rest);
                }
                return null;
            });
        }
        return () -> pool.invokeAll(clients);
    }

    public static void main(String[] arguments) throws Exception {
        Callable<?> work = switch (arguments[0]) {
            case "javac" -> javac();
            case "h2" -> h2(1, 2000, 0);
            case "crowd" -> h2(300, 4, 50);
            default -> throw new IllegalArgumentException(arguments[0]);
        };
        for (long end = System.nanoTime() + WARM_UP_NANOS; System.nanoTime() < end; ) work.call();
        System.out.println(ProcessHandle.current().pid());
        for (BufferedReader lines = new BufferedReader(new InputStreamReader(System.in)); lines.readLine() != null; ) {
            long start = System.nanoTime();
            work.call();
            System.out.println((System.nanoTime() - start) / 1e9);
        }
        System.exit(0);
    }
}
