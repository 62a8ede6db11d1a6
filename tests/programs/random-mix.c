/* A seeded mix of sends in every mode, wildcards, probes, cancels and collectives, from several threads, checked against
 * a model: every rank can work out from the seed what each other rank sends it in a round. Nothing may be lost,
 * duplicated or reordered, and memory must stay flat. Usage: random-mix [SECONDS [SEED]]
 * ranks: 1 3
 */
#include "check.h"
#include <pthread.h>
#include <stdint.h>
#include <sys/resource.h>

enum { THREADS = 3, MAX_RANKS = 8, BURST = 12, TAGS = 3, LONGEST = 40000, UNMATCHED = 99 };

static int rank, size;
static double seconds = 1;
static uint64_t seed = 1;

static uint64_t mix(uint64_t a, uint64_t b)
{
    a = (a ^ b) * 0x9e3779b97f4a7c15u + b;
    a = (a ^ a >> 29) * 0xbf58476d1ce4e5b9u;
    return a ^ a >> 32;
}

/* The model: message `number` from one rank to another in a round. Its first word is its number. */
struct Message {
    uint64_t key;
    int tag, words;
};

static struct Message model(uint64_t round, int from, int to, int number)
{
    uint64_t key = mix(mix(round, from * MAX_RANKS + to), number);
    int limits[] = {4, 4, 100, 3000, LONGEST};
    return (struct Message){key, key % TAGS, 1 + (key >> 8) % limits[(key >> 40) % 5]};
}

static void send_all(MPI_Comm comm, uint64_t round, uint64_t *memory, MPI_Request *requests)
{
    for (int i = 0; i < size * BURST; i++, memory += LONGEST) {
        int to = i % size, number = i / size;
        struct Message it = model(round, rank, to, number);
        for (int word = 0; word < it.words; word++)
            memory[word] = word ? it.key + word : (uint64_t)number;
        __typeof__(MPI_Isend) *modes[] = {MPI_Isend, MPI_Issend, MPI_Ibsend};
        modes[(it.key >> 50) % 3](memory, it.words, MPI_UINT64_T, to, it.tag, comm, &requests[i]);
    }
}

static void receive_all(MPI_Comm comm, uint64_t round, uint64_t *memory)
{
    char received[MAX_RANKS][BURST] = {{0}};
    for (int left = size * BURST, attempt = 0; left > 0; attempt++) {
        uint64_t choice = mix(mix(round, rank), attempt);
        int from = choice % size, number = (choice >> 8) % BURST, words;
        if (received[from][number])
            continue;
        int source = choice >> 20 & 1 ? MPI_ANY_SOURCE : from;
        int tag = choice >> 21 & 1 ? MPI_ANY_TAG : model(round, from, rank, number).tag;
        MPI_Status status;
        MPI_Message message;
        if (choice >> 22 & 1) {
            MPI_Mprobe(source, tag, comm, &message, &status);
            MPI_Mrecv(memory, LONGEST, MPI_UINT64_T, &message, &status);
        } else {
            MPI_Recv(memory, LONGEST, MPI_UINT64_T, source, tag, comm, &status);
        }
        /* It must be its sender's oldest that fits. */
        from = status.MPI_SOURCE;
        for (number = 0; received[from][number] || (tag != MPI_ANY_TAG && model(round, from, rank, number).tag != tag);)
            CHECK(++number < BURST);
        struct Message it = model(round, from, rank, number);
        MPI_Get_count(&status, MPI_UINT64_T, &words);
        CHECK(memory[0] == (uint64_t)number && status.MPI_TAG == it.tag && words == it.words);
        for (int word = 1; word < words; word++)
            CHECK(memory[word] == it.key + word);
        received[from][number] = 1, left--;
    }
}

static void cancel_both_ends(MPI_Comm comm, uint64_t round, uint64_t *memory)
{
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Issend(memory, model(round, rank, rank, 0).words, MPI_UINT64_T, round % size, UNMATCHED, comm, &requests[0]);
    MPI_Irecv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, UNMATCHED + 1, comm, &requests[1]);
    MPI_Cancel(&requests[0]);
    MPI_Cancel(&requests[1]);
    MPI_Waitall(2, requests, statuses);
    for (int i = 0, cancelled; i < 2; i++) {
        MPI_Test_cancelled(&statuses[i], &cancelled);
        CHECK(cancelled);
    }
}

/* Also separates the rounds' messages. Gives whether anyone wants to stop. */
static int agree(MPI_Comm comm, uint64_t round, uint64_t *memory, int stop)
{
    int words = 1 + model(round, 0, 0, BURST).words % (LONGEST - 1);
    MPI_Request request = MPI_REQUEST_NULL;
    for (int word = 0; word < words; word++)
        memory[word] = word ? word + rank : stop;
    if (round & 1)
        MPI_Iallreduce(MPI_IN_PLACE, memory, words, MPI_UINT64_T, MPI_SUM, comm, &request);
    else
        MPI_Allreduce(MPI_IN_PLACE, memory, words, MPI_UINT64_T, MPI_SUM, comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int word = 1; word < words; word++)
        CHECK(memory[word] == (uint64_t)(word * size + size * (size - 1) / 2));
    return memory[0] != 0;
}

static long peak_kib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static struct Thread {
    pthread_t thread;
    MPI_Comm comm;
    long rounds, early_peak;
} threads[THREADS];

static void *work(void *argument)
{
    struct Thread *self = argument;
    size_t bytes = (size * BURST + 1) * LONGEST * sizeof(uint64_t);
    uint64_t *memory = memset(malloc(bytes), 1, bytes);
    MPI_Request requests[MAX_RANKS * BURST];
    MPI_Comm_attach_buffer(self->comm, MPI_BUFFER_AUTOMATIC, 0);
    for (double start = MPI_Wtime(), now = 0;; now = MPI_Wtime() - start) {
        uint64_t round = mix(mix(seed, self - threads), self->rounds++);
        send_all(self->comm, round, memory + LONGEST, requests);
        receive_all(self->comm, round, memory);
        MPI_Waitall(size * BURST, requests, MPI_STATUSES_IGNORE);
        agree(self->comm, round >> 1, memory, 0);
        cancel_both_ends(self->comm, round, memory);
        if (now < seconds / 4)
            self->early_peak = peak_kib();
        if (agree(self->comm, round, memory, now > seconds))
            break;
    }
    free(memory);
    return NULL;
}

int main(int argc, char **argv)
{
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK(provided == MPI_THREAD_MULTIPLE && size <= MAX_RANKS);
    seconds = argc > 1 ? atof(argv[1]) : seconds;
    seed = argc > 2 ? strtoull(argv[2], NULL, 0) : seed;
    for (struct Thread *it = threads; it < threads + THREADS; it++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &it->comm);
        pthread_create(&it->thread, NULL, work, it);
    }
    for (struct Thread *it = threads; it < threads + THREADS; it++) {
        pthread_join(it->thread, NULL);
        MPI_Comm_free(&it->comm);
    }
    printf("rank %d: %ld rounds, peak memory %ld KiB after a quarter and %ld at the end\n", rank, threads->rounds,
           threads->early_peak, peak_kib());
    CHECK(peak_kib() < threads->early_peak + (48 << 10));
    MPI_Finalize();
}
