import java.util.ArrayList;
import java.util.List;

/** A loop with a large heap, which has all of it collected three times. */
public final class Garbage {
    private static final List<int[]> KEPT = new ArrayList<>();

    public static void main(String[] arguments) throws InterruptedException {
        for (int i = 0; i < 3_000_000; i++) KEPT.add(new int[4]);
        System.gc();
        System.out.println("ready");
        for (int turn = 1; ; turn++) {
            Thread.sleep(2);
            if (turn % 400 == 0 && turn <= 1200) System.gc();
        }
    }
}
