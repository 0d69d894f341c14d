# NTU RGB+D.
names: [spine_base, spine_mid, neck, head, left_shoulder, left_elbow, left_wrist, left_hand,
        right_shoulder, right_elbow, right_wrist, right_hand, left_hip, left_knee, left_ankle, left_foot,
        right_hip, right_knee, right_ankle, right_foot, spine_shoulder,
        left_hand_tip, left_thumb, right_hand_tip, right_thumb]
parents: [-1, 0, 20, 2, 20, 4, 5, 6, 20, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18, 1, 7, 7, 11, 11]
