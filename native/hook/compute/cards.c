/* Bringing contexts under control as they are made, and forgetting them as they go. */
#include "cards.h"

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../budget.h"
#include "../compute.h"
#include "files.h"
#include "mappings.h"
#include "marks.h"

struct gs_cards gs_cards;

static const struct gs_gate NO_GATE;

/* The child has none of the mappings. */
static void in_child(void)
{
    memset(&gs_cards, 0, sizeof gs_cards);
    gs_forget_mappings();
}

static void tell(const char *why)
{
    gs_tell_once(&gs_cards.told, "this process runs outside the sharing of GPU time", why);
}

static struct gs_card **place_of(const struct gs_gpu *gpu)
{
    return &gs_cards.by_gpu[gpu - gs.gpus];
}

/* Under setup_lock, which keeps a fork from copying the descriptor that holds the slot. */
static struct gs_card *make_card(struct gs_gpu *gpu)
{
    struct gs_card *card = calloc(1, sizeof *card);
    if (!card)
        return NULL;
    char problem[GS_PROBLEM_LENGTH];
    struct gs_activity_slot *slot = &card->stand_in;
    if (!gs_cards.gate && !(gs_cards.gate = gs_map_gate(problem)))
        tell(problem);
    if (!(card->activity = gs_join_activity(gpu->uuid, &slot, problem)))
        tell(problem);
    card->gate = gs_cards.gate ? gs_cards.gate : &NO_GATE;
    gs_window_init(&card->window, slot);
    GS_STORE(*place_of(gpu), card);
    GS_STORE(gs_cards.only, ++gs_cards.count == 1 ? card : NULL);
    return card;
}

static void publish_state(struct gs_card *card)
{
    bool any = false, all_marked = !card->overflowed;
    for (unsigned index = 0; index < GS_MAX_CONTEXTS; index++) {
        const struct gs_marked_context *marked = &card->contexts[index];
        any |= marked->handle != NULL;
        all_marked &= !marked->handle || marked->lanes;
    }
    uint32_t state = all_marked ? GS_SLOT_CONTROLLED : GS_SLOT_UNCONTROLLED;
    GS_STORE(card->window.slot->state, any ? state : GS_SLOT_UNUSED);
}

/* NULL stands for the primary context. */
static struct gs_marked_context *find(struct gs_card *card, CUcontext context)
{
    for (unsigned index = 0; index < GS_MAX_CONTEXTS; index++) {
        struct gs_marked_context *marked = &card->contexts[index];
        CUcontext handle = GS_LOAD(marked->handle);
        if (context ? handle == context : handle && GS_LOAD(marked->primary))
            return marked;
    }
    return NULL;
}

static void set_up_marks(struct gs_card *card, CUcontext context, struct gs_marked_context *marked)
{
    char problem[GS_PROBLEM_LENGTH];
    if (!card->activity || card->gate == &NO_GATE)
        return;
    struct gs_lane *lanes = card->window.slot->lanes;
    size_t offset = (size_t)((char *)lanes - (char *)card->activity);
    if (!marked->view)
        marked->view = gs_map_activity_again(problem);
    CUdeviceptr address =
        marked->view ? gs_try_marks(context, marked->view, offset, lanes, problem) : 0;
    GS_STORE(marked->lanes, address);
    if (!address)
        tell(problem);
}

void gs_context_began(struct gs_gpu *gpu, CUcontext context, bool primary)
{
    static bool watching_forks;
    if (!__atomic_exchange_n(&watching_forks, true, __ATOMIC_ACQ_REL) && __register_atfork)
        __register_atfork(NULL, NULL, in_child, NULL);
    pthread_mutex_lock(&gs.setup_lock);
    struct gs_card *card = *place_of(gpu) || !gpu->usable ? *place_of(gpu) : make_card(gpu);
    pthread_mutex_unlock(&gs.setup_lock);
    if (!card || find(card, primary ? NULL : context))
        return;
    struct gs_marked_context *marked = card->contexts, *end = marked + GS_MAX_CONTEXTS;
    while (marked < end && marked->handle)
        marked++;
    if (marked < end)
        set_up_marks(card, context, marked);
    else
        tell("it has too many contexts on one GPU");
    pthread_mutex_lock(&card->lock);
    if (marked < end) {
        GS_STORE(marked->primary, primary);
        GS_STORE(marked->handle, context);
    }
    card->overflowed |= marked == end;
    publish_state(card);
    pthread_mutex_unlock(&card->lock);
}

void gs_context_ended(struct gs_gpu *gpu, CUcontext context)
{
    struct gs_card *card = GS_LOAD(*place_of(gpu));
    struct gs_marked_context *marked = card ? find(card, context) : NULL;
    if (!marked)
        return;
    pthread_mutex_lock(&card->lock);
    gs_drop_lanes(&card->lanes, &card->window, marked);
    GS_STORE(marked->handle, NULL);
    GS_STORE(marked->lanes, 0);
    publish_state(card);
    pthread_mutex_unlock(&card->lock);
}

void gs_give_up_control(struct gs_card *card, struct gs_marked_context *marked, const char *why)
{
    pthread_mutex_lock(&card->lock);
    GS_STORE(marked->lanes, 0);
    publish_state(card);
    pthread_mutex_unlock(&card->lock);
    tell(why);
}

/* A green context has a handle of its own, and makes the primary one active without retaining it
 * through us. */
static struct gs_card *card_of_green(CUcontext context, struct gs_marked_context **marked)
{
    CUdevice device;
    struct gs_gpu *gpu;
    if (DRIVER(cuCtxPushCurrent_v2)(context) != CUDA_SUCCESS)
        return NULL;
    CUresult result = DRIVER(cuCtxGetDevice)(&device);
    DRIVER(cuCtxPopCurrent_v2)(&(CUcontext){NULL});
    if (result != CUDA_SUCCESS || gs_gpu_of_device(device, &gpu) != CUDA_SUCCESS)
        return NULL;
    struct gs_card *card = GS_LOAD(*place_of(gpu));
    if (!(card && find(card, NULL)) && gs_try_lock(&gpu->context_lock)) {
        gs_context_began(gpu, context, true);
        pthread_mutex_unlock(&gpu->context_lock);
        card = GS_LOAD(*place_of(gpu));
    }
    *marked = card ? find(card, NULL) : NULL;
    return *marked ? card : NULL;
}

struct gs_card *gs_card_of(CUcontext context, struct gs_marked_context **marked)
{
    for (unsigned index = 0; index < GS_LOAD(gs.gpu_count); index++) {
        struct gs_card *card = GS_LOAD(gs_cards.by_gpu[index]);
        if (card && (*marked = find(card, context)))
            return card;
    }
    return card_of_green(context, marked);
}
