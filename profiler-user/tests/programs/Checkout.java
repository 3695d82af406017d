import com.sun.net.httpserver.HttpServer;
import java.net.InetSocketAddress;
import java.util.Arrays;
import java.util.concurrent.Executors;

/** A web server whose requests queue for one monitor, and leave garbage that lives long. */
public class Checkout {
    static class Inventory {
        private final Object[] sessions = new Object[500_000];
        private int next;

        synchronized void reserve() {
            for (int i = 0; i < 20_000; i++) sessions[next = (next + 7919) % sessions.length] = new long[8];
            Arrays.sort(new java.util.Random().ints(20_000).toArray());
        }
    }

    public static void main(String[] arguments) throws Exception {
        Inventory inventory = new Inventory();
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", 8080), 100);
        server.setExecutor(Executors.newFixedThreadPool(32));
        server.createContext("/", exchange -> {
            inventory.reserve();
            exchange.sendResponseHeaders(204, -1);
            exchange.close();
        });
        server.start();
    }
}
