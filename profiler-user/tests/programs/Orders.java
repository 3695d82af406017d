import java.io.ByteArrayOutputStream;
import java.io.InputStream;
import java.lang.management.ManagementFactory;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.locks.ReentrantLock;
import java.util.zip.Deflater;

/** Java whose answer is known. The first argument names the scenario. */
public class Orders {
    static volatile long sink;

    static long cpuMillis() { return ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() / 1_000_000; }

    /** The tests keep the JIT from inlining it. */
    static void spin(int rounds) {
        long x = sink;
        for (int i = 0; i < rounds; i++) x = x * 31 + (x >>> 7) + i;
        sink = x;
    }

    static void spinFor(long millis) {
        for (long end = cpuMillis() + millis; cpuMillis() < end; ) spin(50_000);
    }

    static void most() { spin(7500); }
    static void größe() { spin(2500); }
    static void stage() {
        most();
        größe();
    }

    static void compress() {
        byte[] text = new byte[1 << 16], packed = new byte[1 << 17];
        for (int i = 0; i < text.length; i++) text[i] = (byte) (i * i >> 7);
        for (long end = cpuMillis() + 300; cpuMillis() < end; ) {
            Deflater deflater = new Deflater();
            deflater.setInput(text);
            deflater.finish();
            deflater.deflate(packed);
            deflater.end();
        }
    }

    static void kinds() {
        for (long end = cpuMillis() + 1000; cpuMillis() < end; ) for (int i = 0; i < 100; i++) stage();
        recurse(900);
        compress();
    }

    static void recurse(int depth) { if (depth == 0) spinFor(200); else recurse(depth - 1); }

    interface Shape { int area(int side); }
    static class Square implements Shape { public int area(int side) { return times(side, side); } }
    static class Line implements Shape { public int area(int side) { return copy(side); } }
    static class Dot implements Shape { public int area(int side) { return side % 64 == 0 ? fail() : 0; } }
    static final int[] FROM = new int[40], TO = new int[40];
    static final RuntimeException FAILURE = new RuntimeException();

    static int times(int a, int b) { return a * b; }
    static int copy(int side) { System.arraycopy(FROM, 0, TO, 0, side % 40); return TO[0]; }
    static int fail() { throw FAILURE; }
    static int measure(Shape shape, int side) { try { return shape.area(side); } catch (RuntimeException e) { return 0; } }
    static int survey(Shape[] shapes, int side) { return measure(shapes[side % 3], side) + measure(shapes[side % 2], side); }

    /** Does next to nothing but build frames and take them down. */
    static void churn(long millis) {
        Shape[] shapes = {new Square(), new Line(), new Dot()};
        for (long end = System.nanoTime() + millis * 1_000_000; System.nanoTime() < end; )
            for (int side = 0; side < 10_000; side++) sink += survey(shapes, side);
    }

    public static class Made00 implements Runnable {
        public void run() { for (int i = 0; i < 20_000; i++) step(i); }
        void step(int i) { long x = i; for (int j = 0; j < 1000; j++) x = x * 31 + (x >>> 7); if (x == 42) System.gc(); }
    }

    /** Each class is compiled, run and unloaded, so that the next takes its addresses. It prints the time of each. */
    static void generated() throws Exception {
        ByteArrayOutputStream file = new ByteArrayOutputStream();
        try (InputStream in = Orders.class.getResourceAsStream("Orders$Made00.class")) {
            for (int next; (next = in.read()) >= 0; ) file.write(next);
        }
        for (int number = 10; number < 30; number++) {
            byte[] code = file.toString("ISO-8859-1").replace("Made00", "Made" + number).getBytes("ISO-8859-1");
            Runnable made = (Runnable) new ClassLoader(null) {
                Class<?> define() { return defineClass(null, code, 0, code.length); }
            }.define().getConstructor().newInstance();
            long start = cpuMillis(), began = System.nanoTime();
            while (cpuMillis() < start + 60) made.run();
            System.out.println("Made" + number + " " + (cpuMillis() - start) + " " + (System.nanoTime() - began) / 1_000_000);
            made = null;
            System.gc();
        }
    }

    static final Object STOCK = new Object();
    static final ReentrantLock LEDGER = new ReentrantLock();

    static void recount() { synchronized (STOCK) { spinFor(200); } }
    static void reserve() { synchronized (STOCK) { sink++; } }
    static void audit() { LEDGER.lock(); try { nap(200); } finally { LEDGER.unlock(); } }
    static void book() { LEDGER.lock(); LEDGER.unlock(); }
    static void nap(long millis) { try { Thread.sleep(millis); } catch (InterruptedException e) { System.exit(1); } }

    static void repeat(String name, Runnable work) {
        new Thread(() -> { for (;; nap(5)) work.run(); }, name).start();
    }

    static void locks() {
        repeat("inventory-recounting-thread", Orders::recount);
        repeat("checkout-réservation-線", Orders::reserve);
        repeat("auditor", Orders::audit);
        repeat("bookkeeper", Orders::book);
    }

    static void callBank(int port) { try (Socket bank = new Socket("127.0.0.1", port)) { bank.getInputStream().read(); } catch (Exception e) { System.exit(1); } }
    static void retry() { nap(50); }

    /** One pool has no work, one waits for a peer that never answers, and one is never out of its tasks. */
    static void pools() throws Exception {
        ServerSocket bank = new ServerSocket(0, 50, java.net.InetAddress.getLoopbackAddress());
        ExecutorService idle = Executors.newFixedThreadPool(20), stuck = Executors.newFixedThreadPool(2), full = Executors.newFixedThreadPool(3);
        for (int i = 0; i < 20; i++) idle.execute(() -> spin(1));
        for (int i = 0; i < 2; i++) stuck.execute(() -> callBank(bank.getLocalPort()));
        for (int i = 0; i < 10_000; i++) full.execute(Orders::retry);
    }

    static void borrow(BlockingQueue<Object> connections) {
        try { connections.take(); } catch (InterruptedException e) { throw new IllegalStateException(e); }
    }

    /** The socket's thread is in native code, so the JVM's exit waits for it. */
    static void stuckUntilExit() throws Exception {
        ServerSocket bank = new ServerSocket(0, 50, java.net.InetAddress.getLoopbackAddress());
        ExecutorService pool = Executors.newCachedThreadPool();
        pool.execute(() -> callBank(bank.getLocalPort()));
        for (int i = 0; i < 3; i++) pool.execute(() -> borrow(new LinkedBlockingQueue<>()));
        nap(1000);
        System.exit(0);
    }

    static void garbage() {
        Object[] sessions = new Object[1_000_000];
        for (int i = 0; i < 15_000_000; i++) sessions[(int) (i * 7919L % sessions.length)] = new long[4];
    }

    static void resumed() { nap(1); spinFor(0); for (long end = System.nanoTime() + 300_000_000; System.nanoTime() < end; ) spin(50_000); }
    static void fresh() { for (long end = System.nanoTime() + 300_000_000; System.nanoTime() < end; ) spin(50_000); }
    static void request() { fresh(); resumed(); }

    static void virtual() throws Exception {
        ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, (Runnable) Orders::request)).join();
    }

    public static void main(String[] arguments) throws Exception {
        cpuMillis();
        switch (arguments[0]) {
            case "kinds": kinds(); nap(300); return;
            case "churn": churn(arguments.length > 1 ? Long.parseLong(arguments[1]) : 1000); return;
            case "stuck": stuckUntilExit(); return;
            case "generated": generated(); return;
            case "garbage": garbage(); return;
            case "virtual": virtual(); return;
            case "locks": locks(); break;
            case "pools": pools(); break;
            default: throw new IllegalArgumentException(arguments[0]);
        }
        nap(300);
        System.out.println("ready");
    }
}
