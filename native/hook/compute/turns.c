#include "turns.h"

#include "marks.h"

/* Just under the window's patience with a mark. */
static const uint64_t LONG_WAIT_NS = 900000000;

/* False for a stream that is capturing, or that the driver does not know: its own call says so. */
static bool identify(struct gs_turn *turn, CUstream stream)
{
    CUstreamCaptureStatus status;
    turn->stream = stream;
    if (DRIVER(cuStreamIsCapturing)(stream, &status) != CUDA_SUCCESS ||
        status != CU_STREAM_CAPTURE_STATUS_NONE)
        return false;
    CUstreamCaptureMode mode = gs_relax_capture();
    bool known = DRIVER(cuStreamGetCtx)(stream, &turn->context) == CUDA_SUCCESS &&
                 DRIVER(cuStreamGetId)(stream, &turn->key.id) == CUDA_SUCCESS;
    gs_restore_capture(mode);
    turn->card = known ? gs_card_of(turn->context, &turn->marked) : NULL;
    turn->key.context = turn->marked;
    return turn->card != NULL;
}

static void unlock(struct gs_card *card)
{
    GS_STORE(card->has_leftovers, gs_any_leftovers(&card->lanes));
    pthread_mutex_unlock(&card->lock);
}

/* Other errors are the program's own, such as a kernel's fault, and it will meet them itself. */
static bool refuses_marks(CUresult result)
{
    return result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED ||
           result == CUDA_ERROR_NOT_PERMITTED;
}

/* Queues the mark, if `number` is one, and unlocks. Threads that share a stream must queue their
 * marks in order, and may not wait for each other, so the one in the driver queues them all. */
static void mark_and_unlock(const struct gs_turn *turn, unsigned index, uint32_t number)
{
    struct gs_card *card = turn->card;
    struct gs_stream_lane *lane = &card->lanes.of_streams[index];
    CUresult result = CUDA_SUCCESS;
    if (number) {
        lane->has_leftovers = false;
        lane->owed = number;
    }
    while (lane->owed && !lane->marking) {
        CUdeviceptr lanes = GS_LOAD(turn->marked->lanes);
        number = lane->owed;
        lane->owed = 0;
        lane->marking = true;
        unlock(card);
        result = lanes ? gs_queue_mark(turn->context, turn->stream, lanes, index, number)
                       : CUDA_ERROR_CONTEXT_IS_DESTROYED;
        pthread_mutex_lock(&card->lock);
        lane->marking = false;
        if (result != CUDA_SUCCESS)
            gs_window_forget(&card->window, index);
    }
    unlock(card);
    if (refuses_marks(result))
        gs_give_up_control(card, turn->marked, "the driver refused cuStreamWriteValue32_v2");
}

static void flush_and_unlock(const struct gs_turn *turn)
{
    struct gs_card *card = turn->card;
    int lane = gs_find_lane(&card->lanes, turn->key);
    if (lane < 0)
        unlock(card);
    else
        mark_and_unlock(turn, (unsigned)lane,
                        gs_window_flush(&card->window, (unsigned)lane, gs_now_ns()));
}

/* False if the launch is to pass with no mark. A stream with no lane still stands at the gate. */
static bool wait_for_admission(struct gs_turn *turn)
{
    struct gs_card *card = turn->card;
    uint64_t began = gs_now_ns(), now = began;
    pthread_mutex_lock(&card->lock);
    int index = gs_take_lane(&card->lanes, &card->window, turn->key);
    turn->launch.lane = index < 0 ? GS_HOST_LANE : (unsigned)index;
    const struct gs_lane *numbers = &card->window.slot->lanes[turn->launch.lane];
    uint32_t completed = GS_LOAD(numbers->completed);
    bool passes = index >= 0 && gs_passes_stall(&card->lanes.of_streams[index], numbers);
    while (!passes && !gs_window_admits(&card->window, &turn->launch, card->gate, now)) {
        flush_and_unlock(turn);
        gs_pause(turn->launch.pause_ns);
        now = gs_now_ns();
        pthread_mutex_lock(&card->lock);
    }
    if (index >= 0 && now - began >= LONG_WAIT_NS)
        gs_note_long_wait(&card->lanes.of_streams[index], numbers, completed);
    pthread_mutex_unlock(&card->lock);
    return !passes && !turn->launch.unwatched;
}

void gs_await_turn(struct gs_turn *turn, CUstream stream, bool is_graph)
{
    *turn = (struct gs_turn){.launch.graph = is_graph};
    if (!identify(turn, stream))
        return;
    struct gs_card *card = turn->card;
    bool unwatched = card != GS_LOAD(gs_cards.only) && gs_window_passes(&card->window, card->gate);
    if (unwatched || !gs_is_controlled(card) || !wait_for_admission(turn))
        turn->card = NULL;
}

CUresult gs_end_turn(struct gs_turn *turn, CUresult result)
{
    struct gs_card *card = turn->card;
    if (!card || result != CUDA_SUCCESS)
        return result;
    uint64_t now = gs_now_ns();
    pthread_mutex_lock(&card->lock);
    /* Again, since an idle lane may have gone to another stream meanwhile. */
    int index = gs_take_lane(&card->lanes, &card->window, turn->key);
    if (index < 0) {
        pthread_mutex_unlock(&card->lock);
        return result;
    }
    turn->launch.lane = (unsigned)index;
    card->lanes.of_streams[index].has_leftovers = true;
    mark_and_unlock(turn, turn->launch.lane, gs_window_launched(&card->window, &turn->launch, now));
    return result;
}

static bool has_leftovers(const struct gs_card *card)
{
    return card && GS_LOAD(card->has_leftovers) && GS_LOAD(card->gate->mode) != GS_GATE_UNWATCHED;
}

void gs_mark_leftovers(CUstream stream)
{
    bool any = false;
    for (unsigned index = 0; !any && index < GS_LOAD(gs.gpu_count); index++)
        any = has_leftovers(GS_LOAD(gs_cards.by_gpu[index]));
    struct gs_turn turn = {0};
    if (!any || !identify(&turn, stream))
        return;
    pthread_mutex_lock(&turn.card->lock);
    flush_and_unlock(&turn);
}

struct gs_card *gs_begin_busy_wait(void)
{
    struct gs_card *card = GS_LOAD(gs_cards.only);
    if (!has_leftovers(card))
        return NULL;
    pthread_mutex_lock(&card->lock);
    /* This wait stands for their marks. */
    for (unsigned index = 0; index < GS_STREAM_LANES; index++)
        card->lanes.of_streams[index].has_leftovers = false;
    __atomic_add_fetch(&card->window.slot->lanes[GS_HOST_LANE].submitted, 1, __ATOMIC_RELAXED);
    unlock(card);
    return card;
}

CUresult gs_end_busy_wait(struct gs_card *card, CUresult result)
{
    if (card)
        __atomic_add_fetch(&card->window.slot->lanes[GS_HOST_LANE].completed, 1, __ATOMIC_RELAXED);
    return result;
}
