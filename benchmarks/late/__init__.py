"""Late rewards on envs that others wrote: the default beside tuned PPO and PPO paid on time."""
